"""The runs of one `dispatch_many`, as its caller sees them."""

from collections import Counter
from dataclasses import replace
from typing import Generic

from milvaion_worker.client.backend import Backend
from milvaion_worker.client.polling import poll
from milvaion_worker.client.records import RunResult, StoredResult
from milvaion_worker.client.runs import AsyncRun
from milvaion_worker.errors import RefusedError, UnexpectedReplyError
from milvaion_worker.jobs.registration.job_ref import Result
from milvaion_worker.jobs.registration.target import Target
from milvaion_worker.options import Duration
from milvaion_worker.protocol.outcomes import Status

MOST_RUNS = 10_000


class AsyncBatch(Generic[Result]):
    """Many runs of one job, which are followed together in few requests."""

    def __init__(self, backend: Backend, target: Target, runs: list[AsyncRun[Result]]) -> None:
        self.runs = list(runs)
        """In the order of the items."""
        self._runs = runs
        self._backend = backend
        self._target = target
        self._tracker = backend.track([run.id for run in runs])

    async def counts(self) -> Counter[Status]:
        """How many runs have each status now. A run that was deleted counts as `UNKNOWN`."""
        await self._tracker.refresh()
        return self._tracker.counts()

    async def wait(self, timeout: Duration | None = None) -> list[RunResult[Result]]:
        """Return each item's outcome, in order. Raises `TimeoutError` only at the deadline."""

        async def check(deadline: float) -> list[StoredResult] | str:
            results = await self._tracker.results(deadline)
            return self._progress() if results is None else results

        subject = f"The batch of {self._target.name}"
        stored = await poll(self._backend, [self._target], subject, check, timeout)
        return [_decoded(run, each) for run, each in zip(self._runs, stored, strict=True)]

    async def cancel(self) -> bool:
        """Cancel all that can be. `False` if a run had ended in another way.

        Milvaion cannot cancel a run that is queued or unknown. If any is left, this then raises
        `RefusedError`.
        """
        await self._tracker.cancel()
        cancelled = self._tracker.counts()[Status.CANCELLED]
        if left := self._tracker.counts(self._tracker.unfinished()):
            raise RefusedError(
                f"Milvaion cancels only running jobs. Of the batch's {len(self._runs)} runs, "
                f"{cancelled} are cancelled, and these may still run: {_listed(left)}. "
                "Call cancel() again as they start."
            )
        return cancelled == len(self._runs)

    def _progress(self) -> str:
        counts = _listed(self._tracker.counts())
        if self._tracker.unfinished():
            return f"has not ended: {counts}."
        return f"has ended ({counts}), but not all results are fetched yet. Wait again."

    def __repr__(self) -> str:
        return f"<AsyncBatch of {len(self._runs)} {self._target.name}>"


def _decoded(run: AsyncRun, stored: StoredResult) -> RunResult:
    try:
        return run._decoded(stored)
    except UnexpectedReplyError as error:  # Raising would cost the caller all other results.
        return replace(stored, result=None, error=str(error))


def _listed(counts: Counter[Status]) -> str:
    return ", ".join(f"{counts[status]} {status.name}" for status in sorted(counts))
