"""A run, as the caller who dispatched or found it sees it."""

from dataclasses import replace
from typing import Generic, cast

from milvaion_worker.client.backend import Backend, RunHandle
from milvaion_worker.client.polling import poll
from milvaion_worker.client.records import LogLine, RunResult, StoredResult
from milvaion_worker.errors import UnexpectedReplyError
from milvaion_worker.jobs.data.decoding import UnfitData
from milvaion_worker.jobs.registration.job_ref import Result
from milvaion_worker.jobs.registration.target import Target
from milvaion_worker.options import Duration
from milvaion_worker.protocol.outcomes import Status
from milvaion_worker.protocol.progress import Progress


class AsyncRun(Generic[Result]):
    """One dispatch of a job, through all its retries. A duplicate stands for its original."""

    def __init__(self, backend: Backend, handle: RunHandle, target: Target) -> None:
        self.id = handle.id
        """The id that `get_run` takes. It is the occurrence's id unless the run was delayed."""
        self.job_name = target.name
        self._backend = backend
        self._handle = handle
        self._target = target

    async def status(self) -> Status:
        return await self._handle.status()

    async def logs(self) -> list[LogLine]:
        """Oldest first."""
        return await self._handle.logs()

    async def progress(self) -> Progress | None:
        """What the job last passed to `ctx.progress`, as far as its log shows, or `None`."""
        return await self._handle.progress()

    async def cancel(self) -> bool:
        """`False` if the run had ended in another way. Milvaion cannot cancel a queued run."""
        return await self._handle.cancel()

    async def wait(self, timeout: Duration | None = None) -> RunResult[Result]:
        """Return the outcome, whatever it is. Raises `TimeoutError` only at the deadline."""

        async def check(deadline: float) -> StoredResult | str:
            seen = await self._handle.outcome(deadline)
            return f"is still {seen.name}." if isinstance(seen, Status) else seen

        stored = await poll(self._backend, [self._target], f"The run {self.id}", check, timeout)
        return self._decoded(stored)

    def _decoded(self, stored: StoredResult) -> RunResult[Result]:
        try:
            result = self._target.result_decoder.decode(stored.result)
        except UnfitData as problem:
            raise UnexpectedReplyError(
                f"The run {self.id} has completed, but its result does not have the type that "
                f"{self.job_name} declares: {problem}. client.get_run(id) reads it with no type."
            ) from None
        return replace(cast(RunResult[Result], stored), result=result)

    def __repr__(self) -> str:
        return f"<AsyncRun {self.id}>"
