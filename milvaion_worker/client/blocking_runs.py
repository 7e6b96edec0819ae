"""A run and a batch, for code that is not async."""

from collections import Counter
from typing import Generic

from milvaion_worker.client.batches import AsyncBatch
from milvaion_worker.client.records import LogLine, RunResult
from milvaion_worker.client.runs import AsyncRun
from milvaion_worker.jobs.registration.job_ref import Result
from milvaion_worker.jobs.running.coroutines import complete
from milvaion_worker.options import Duration
from milvaion_worker.protocol.outcomes import Status
from milvaion_worker.protocol.progress import Progress


class Run(Generic[Result]):
    """One dispatch of a job, through all its retries. A duplicate stands for its original."""

    def __init__(self, run: AsyncRun[Result]) -> None:
        self.id = run.id
        """The id that `get_run` takes. It is the occurrence's id unless the run was delayed."""
        self.job_name = run.job_name
        self._run = run

    def status(self) -> Status:
        return complete(self._run.status())

    def logs(self) -> list[LogLine]:
        """Oldest first."""
        return complete(self._run.logs())

    def progress(self) -> Progress | None:
        """What the job last passed to `ctx.progress`, as far as its log shows, or `None`."""
        return complete(self._run.progress())

    def cancel(self) -> bool:
        """`False` if the run had ended in another way. Milvaion cannot cancel a queued run."""
        return complete(self._run.cancel())

    def wait(self, timeout: Duration | None = None) -> RunResult[Result]:
        """Return the outcome, whatever it is. Raises `TimeoutError` only at the deadline."""
        return complete(self._run.wait(timeout))

    def __repr__(self) -> str:
        return f"<Run {self.id}>"


class Batch(Generic[Result]):
    """Many runs of one job, which are followed together in few requests."""

    def __init__(self, batch: AsyncBatch[Result]) -> None:
        self.runs = [Run(run) for run in batch.runs]
        """In the order of the items."""
        self._batch = batch

    def counts(self) -> Counter[Status]:
        """How many runs have each status now. A run that was deleted counts as `UNKNOWN`."""
        return complete(self._batch.counts())

    def wait(self, timeout: Duration | None = None) -> list[RunResult[Result]]:
        """Return each item's outcome, in order. Raises `TimeoutError` only at the deadline."""
        return complete(self._batch.wait(timeout))

    def cancel(self) -> bool:
        """Cancel all that can be. `False` if a run had ended in another way.

        Milvaion cannot cancel a run that is queued or unknown. If any is left, this then raises
        `RefusedError`.
        """
        return complete(self._batch.cancel())

    def __repr__(self) -> str:
        return repr(self._batch).replace("AsyncBatch", "Batch", 1)
