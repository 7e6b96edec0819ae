"""Gives all jobs in a shared slot the same process, and replaces it if it dies."""

import asyncio
from collections.abc import Callable
from contextlib import ExitStack

from milvaion_worker.errors import AbortReason
from milvaion_worker.execution.child import Child
from milvaion_worker.execution.ending import Ending
from milvaion_worker.execution.interface import SharedSlot
from milvaion_worker.execution.memory_limit import MemoryLimits
from milvaion_worker.execution.process_pool import ProcessPool
from milvaion_worker.execution.shared.process import SharedProcess, SharedRun
from milvaion_worker.jobs.registration.app import Job
from milvaion_worker.jobs.running.invoker import RunRequest
from milvaion_worker.jobs.running.job_log import LogSink
from milvaion_worker.jobs.running.stopping import Drain
from milvaion_worker.protocol.outcomes import HandlerOutcome, Interrupted


class SharedLease:
    """Holds a process of the pool for as long as the slot has jobs."""

    def __init__(
        self,
        job: Job,
        slot: SharedSlot,
        pool: ProcessPool,
        memory_limits: MemoryLimits,
        on_released: Callable[[], object],
    ) -> None:
        self._job = job
        self._slot = slot
        self._pool = pool
        self._memory_limits = memory_limits
        self._on_released = on_released
        self._jobs = 0
        self._exits = ExitStack()
        self._request()

    def reserve(self) -> "SharedReservation":
        self._jobs += 1
        return SharedReservation(self)

    def live_process(self) -> asyncio.Future[None]:
        """Done once `process` is one that can take jobs."""
        if self._ready.done() and not self.process.child.can_take_job:
            self._give_back()
            self._request()
        return self._ready

    def leave(self) -> None:
        self._jobs -= 1
        if not self._jobs:
            self._give_back()
            self._on_released()

    def _request(self) -> None:
        self._ready: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._pool.request(self._slot, self._receive)

    def _receive(self, child: Child) -> None:
        child.listener = self.process = SharedProcess(child, is_reduced=self._slot.is_reduced)
        self._exits.enter_context(self._memory_limits.enforced(child, self._job.memory_limit_mb))
        self._ready.set_result(None)

    def _give_back(self) -> None:
        if not self._ready.done():
            self._pool.withdraw(self._receive)
            return
        self._exits.close()
        child = self.process.child
        if child.killed_because:
            child.socket.drain()  # A job that had ended before the kill need not run again.
        child.has_last_job = bool(child.jobs_run) and not self._slot.is_reusable
        self._pool.take_back(child, self._slot)


class SharedReservation:
    def __init__(self, lease: SharedLease) -> None:
        self.ready = lease.live_process()
        self._lease = lease
        self._drain: Drain | None = None
        self._running: tuple[SharedProcess, SharedRun] | None = None

    @property
    def pid(self) -> int | None:
        return self._running[0].child.pid if self._running else None

    async def stack(self) -> str:
        if not self._running:
            return ""
        process, run = self._running
        return await process.child.stacks.stack_of(run.number)

    async def run(
        self, request: RunRequest, sink: LogSink, stop: asyncio.Future[AbortReason]
    ) -> HandlerOutcome:
        while not stop.done():
            if not (ready := self._lease.live_process()).done():
                await asyncio.wait((ready, stop), return_when=asyncio.FIRST_COMPLETED)
                continue
            process, run = self._lease.process, SharedRun(request, Ending(sink), self._drain)
            self._running = process, run
            process.child.warn(sink)
            try:
                return await process.run(run, stop)
            finally:
                self._running = None  # The run leads back to the attempt, which holds this.
        return Interrupted()

    def announce_drain(self, drain: Drain) -> None:
        self._drain = drain
        if self._running:
            process, run = self._running
            process.announce_drain(run, drain)

    def kill(self, because: str) -> None:
        if self._running:
            self._running[0].kill(because)

    def still_running(self) -> None:
        """Always `None`, since a process can be killed."""

    def close(self) -> None:
        self._lease.leave()
