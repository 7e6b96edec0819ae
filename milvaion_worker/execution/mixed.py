"""Runs each job by its own isolation, where a worker's jobs do not all have the same."""

import asyncio
from collections.abc import Mapping

from milvaion_worker.execution.interface import Executor, Reservation, SharedSlot
from milvaion_worker.jobs.registration.app import Job


class MixedExecutor:
    def __init__(self, by_isolation: Mapping[str, Executor]) -> None:
        self._by_isolation = by_isolation
        self._all = by_isolation.values()

    async def serve(self) -> None:
        await asyncio.gather(*(executor.serve() for executor in self._all))

    async def wait_until_ready(self) -> None:
        for executor in self._all:
            await executor.wait_until_ready()

    def reserve(self, job: Job, shared: SharedSlot | None = None) -> Reservation:
        return self._by_isolation[job.isolation].reserve(job, shared)

    def why_unavailable(self) -> str:
        return next(filter(None, (executor.why_unavailable() for executor in self._all)), "")

    def why_stuck(self) -> str:
        return next(filter(None, (executor.why_stuck() for executor in self._all)), "")

    async def close(self) -> None:
        await asyncio.gather(*(executor.close() for executor in self._all))
