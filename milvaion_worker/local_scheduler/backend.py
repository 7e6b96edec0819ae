"""The embedded scheduler, as the clients see it."""

import asyncio
import time
from collections.abc import Callable, Collection

from milvaion_worker.client.backend import RunHandle, Tracer
from milvaion_worker.client.dispatches import Dispatch
from milvaion_worker.client.records import DeadJob, LogLine, Stats, StoredResult
from milvaion_worker.jobs.registration.definition import JobDefinition
from milvaion_worker.jobs.registration.target import Target
from milvaion_worker.local_scheduler.api import LocalApi
from milvaion_worker.protocol.outcomes import Status


class LocalBackend:
    longest_pause = 0.02
    is_local = True
    worker_id: str | None = None
    own_jobs: Collection[JobDefinition] = ()
    tracer: Tracer | None = None

    def __init__(self, api: Callable[[], LocalApi], *, blocks: bool) -> None:
        self._api = api
        self._blocks = blocks

    def check_job(self, target: Target) -> None:
        self._api().check_job(target.name)

    async def dispatch(self, dispatch: Dispatch) -> RunHandle:
        run_id = self._api().dispatch(dispatch.target.name, dispatch.raw_data, dispatch.delay)
        return _LocalRun(self._api, run_id)

    async def find_run(self, run_id: str) -> tuple[RunHandle, str]:
        return _LocalRun(self._api, run_id), self._api().job_name(run_id)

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

    async def outcome(self, deadline: float) -> StoredResult | Status:
        return self._api().outcome(self.id)
