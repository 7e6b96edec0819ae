"""The embedded scheduler, as the clients see it."""

import asyncio
import time
from collections.abc import Callable

from milvaion_worker.client.backend import RunHandle
from milvaion_worker.client.records import DeadJob, LogLine, RunResult, Stats
from milvaion_worker.local_scheduler.api import LocalApi
from milvaion_worker.protocol.outcomes import Status


class LocalBackend:
    longest_pause = 0.02

    def __init__(self, api: Callable[[], LocalApi], *, blocks: bool) -> None:
        self._api = api
        self._blocks = blocks

    def check_job(self, name: str) -> None:
        self._api().check_job(name)

    async def dispatch(self, name: str, raw_data: str, delay: float) -> RunHandle:
        return _LocalRun(self._api, self._api().dispatch(name, raw_data, delay))

    async def find_run(self, run_id: str) -> RunHandle:
        self._api().status(run_id)
        return _LocalRun(self._api, run_id)

    async def stats(self) -> Stats:
        return self._api().stats()

    async def dead_jobs(self, limit: int) -> list[DeadJob]:
        return self._api().dead_jobs(limit)

    async def find_dead_job(self, dead_id: str) -> DeadJob:
        return self._api().dead_job(dead_id)

    async def run_again(self, dead_id: str) -> RunHandle:
        return _LocalRun(self._api, self._api().run_again(dead_id))

    async def resolve(self, dead_id: str, action: str, note: str | None) -> None:
        self._api().resolve(dead_id)

    async def sleep(self, seconds: float) -> None:
        if self._blocks:
            time.sleep(seconds)
        else:
            await asyncio.sleep(seconds)

    async def close(self) -> None:
        """There is no connection to close."""


class _LocalRun:
    def __init__(self, api: Callable[[], LocalApi], run_id: str) -> None:
        self.id = run_id
        self._api = api

    async def status(self) -> Status:
        return self._api().status(self.id)

    async def logs(self) -> list[LogLine]:
        return self._api().logs(self.id)

    async def cancel(self) -> bool:
        return self._api().cancel(self.id)

    async def outcome(self, deadline: float) -> RunResult | Status:
        return self._api().outcome(self.id)
