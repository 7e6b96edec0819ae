"""The embedded scheduler, as the clients see it."""

import asyncio
import time
from collections.abc import Callable

from milvaion_worker.client.backend import RunHandle
from milvaion_worker.client.records import DeadJob, LogLine, RunResult, Stats
from milvaion_worker.protocol.outcomes import Status
from milvaion_worker.scheduling.desk import Desk


class LocalBackend:
    longest_pause = 0.02

    def __init__(self, desk: Callable[[], Desk], *, blocks: bool) -> None:
        self._desk = desk
        self._blocks = blocks

    def check_job(self, name: str) -> None:
        self._desk().check_job(name)

    async def dispatch(self, name: str, raw_data: str, delay: float) -> RunHandle:
        return _LocalRun(self._desk, self._desk().dispatch(name, raw_data, delay))

    async def find_run(self, run_id: str) -> RunHandle:
        self._desk().status(run_id)
        return _LocalRun(self._desk, run_id)

    async def stats(self) -> Stats:
        return self._desk().stats()

    async def dead_jobs(self, limit: int) -> list[DeadJob]:
        return self._desk().dead_jobs(limit)

    async def find_dead_job(self, dead_id: str) -> DeadJob:
        return self._desk().dead_job(dead_id)

    async def run_again(self, dead_id: str) -> RunHandle:
        return _LocalRun(self._desk, self._desk().run_again(dead_id))

    async def resolve(self, dead_id: str, action: str, note: str | None) -> None:
        self._desk().resolve(dead_id)

    async def sleep(self, seconds: float) -> None:
        if self._blocks:
            time.sleep(seconds)
        else:
            await asyncio.sleep(seconds)

    async def close(self) -> None:
        """It has no connection."""


class _LocalRun:
    def __init__(self, desk: Callable[[], Desk], run_id: str) -> None:
        self.id = run_id
        self._desk = desk

    async def status(self) -> Status:
        return self._desk().status(self.id)

    async def logs(self) -> list[LogLine]:
        return self._desk().logs(self.id)

    async def cancel(self) -> bool:
        return self._desk().cancel(self.id)

    async def outcome(self, deadline: float) -> RunResult | Status:
        return self._desk().outcome(self.id)
