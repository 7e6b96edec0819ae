"""Fork and spawn isolation: hand each job a process, fresh, reused or shared."""

import asyncio
from functools import partial

from milvaion_worker.errors import AbortReason
from milvaion_worker.execution.child import Child
from milvaion_worker.execution.frames import SOLE_JOB
from milvaion_worker.execution.interface import Reservation, SharedSlot
from milvaion_worker.execution.memory_limit import MemoryLimits
from milvaion_worker.execution.process_pool import ProcessPool
from milvaion_worker.execution.shared.reservation import SharedLease
from milvaion_worker.execution.sole_run import SoleRun
from milvaion_worker.jobs.registration.app import Job
from milvaion_worker.jobs.running.invoker import RunRequest
from milvaion_worker.jobs.running.job_log import LogSink
from milvaion_worker.jobs.running.stopping import Drain
from milvaion_worker.protocol.outcomes import HandlerOutcome, Interrupted


class ProcessExecutor:
    def __init__(self, pool: ProcessPool) -> None:
        self._pool = pool
        self._memory_limits = MemoryLimits(pool.source)
        self._leases: dict[SharedSlot, SharedLease] = {}

    async def serve(self) -> None:
        self._pool.start_ahead()
        ending = await self._pool.source.watch()
        self._pool.kill_all()
        raise RuntimeError(f"{ending} The worker stops, and its jobs go back to the queue.")

    async def wait_until_ready(self) -> None:
        await self._pool.wait_until_ready()

    def reserve(self, job: Job, shared: SharedSlot | None = None) -> Reservation:
        if not shared:
            return _ProcessReservation(job, self._pool, self._memory_limits)
        if shared not in self._leases:
            forget = partial(self._leases.pop, shared)
            self._leases[shared] = SharedLease(job, shared, self._pool, self._memory_limits, forget)
        return self._leases[shared].reserve()

    def why_unavailable(self) -> str:
        return self.why_stuck() or self._pool.why_unavailable()

    def why_stuck(self) -> str:
        return self._pool.source.why_stuck()

    async def close(self) -> None:
        await self._pool.close()


class _ProcessReservation:
    ready: asyncio.Future[None]
    _child: Child

    def __init__(self, job: Job, pool: ProcessPool, memory_limits: MemoryLimits) -> None:
        self._job = job
        self._pool = pool
        self._memory_limits = memory_limits
        self._drain: Drain | None = None
        self._request()

    @property
    def pid(self) -> int | None:
        return self._child.pid if self.ready.done() else None

    async def stack(self) -> str:
        return await self._child.stacks.stack_of(SOLE_JOB)

    async def run(
        self, request: RunRequest, sink: LogSink, stop: asyncio.Future[AbortReason]
    ) -> HandlerOutcome:
        while True:
            child, job = self._child, self._job
            # A job that usually shares is here to show whether it crashes in a fresh process.
            is_last = child.jobs_run + 1 == job.jobs_per_process or job.concurrency > 1
            child.warn(sink)
            with self._memory_limits.enforced(child, job.memory_limit_mb):
                if outcome := await SoleRun(child, request, sink).run(stop, is_last=is_last):
                    return outcome
            self._request()  # That process died unused, which is no fault of the job's.
            await asyncio.wait((self.ready, stop), return_when=asyncio.FIRST_COMPLETED)
            if stop.done():
                return Interrupted()

    def announce_drain(self, drain: Drain) -> None:
        self._drain = drain
        self._child.announce_drain(drain)

    def kill(self, because: str) -> None:
        self._child.kill(because)

    def still_running(self) -> None:
        """Always `None`, since a process can be killed."""

    def close(self) -> None:
        if self.ready.done():
            self._pool.take_back(self._child, self._job)
        else:
            self._pool.withdraw(self._receive)

    def _request(self) -> None:
        self.ready = asyncio.get_running_loop().create_future()
        self._pool.request(self._job, self._receive)

    def _receive(self, child: Child) -> None:
        self._child = child
        if self._drain:
            child.announce_drain(self._drain)
        self.ready.set_result(None)
