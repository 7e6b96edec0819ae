"""The embedded scheduler as tests use it."""

from typing import Any, Self

from milvaion_worker.jobs.signature import Overrides
from milvaion_worker.options import Duration, kinds, seconds
from milvaion_worker.options.fields import checked
from milvaion_worker.protocol.outcomes import Status
from milvaion_worker.scheduling.embedded import OFFLINE, EmbeddedScheduler
from milvaion_worker.scheduling.ledger import Occurrence
from milvaion_worker.scheduling.records import DeadJob, LogLine, RunResult, Stats, run_result
from milvaion_worker.worker import Worker, warmed_app


class Run:
    """One dispatch of a job, through all its retries."""

    def __init__(self, scheduler: EmbeddedScheduler, occurrence: Occurrence) -> None:
        self.id = occurrence.id
        self._scheduler = scheduler
        self._occurrence = occurrence

    def status(self) -> Status:
        return self._occurrence.status

    def logs(self) -> list[LogLine]:
        return list(self._occurrence.logs)

    def cancel(self) -> None:
        self._scheduler.cancel(self._occurrence)

    def wait(self, timeout: Duration | None = None) -> RunResult:
        """Return the outcome, whatever it is. Raises `TimeoutError` only at the deadline."""
        occurrence = self._occurrence
        if not occurrence.ended.wait(None if timeout is None else seconds(timeout)):
            raise TimeoutError(f"The run {self.id} is still {occurrence.status.name}.")
        if occurrence.status in (Status.QUEUED, Status.RUNNING):
            cause = self._scheduler.stopped.exception()
            raise RuntimeError(f"The scheduler stopped before the run {self.id} ended.") from cause
        return run_result(occurrence.status, occurrence.result, occurrence.error)


class LocalScheduler:
    """Runs a whole worker in the background, with no broker. It keeps nothing.

    `overrides` maps a dependency's factory to its replacement. With `isolated=False`, jobs run
    in threads of this process. `skip_waits` runs retries and delayed jobs at once.
    """

    def __init__(
        self,
        worker: Worker,
        overrides: Overrides | None = None,
        isolated: bool = True,
        *,
        skip_waits: bool = False,
    ) -> None:
        self._worker = worker
        self._overrides = overrides
        self._changes = OFFLINE if isolated else OFFLINE | {"isolation": "thread"}
        self._skip_waits = skip_waits
        self._embedded: EmbeddedScheduler | None = None

    def __enter__(self) -> Self:
        if self._embedded and self._embedded.stopped.done():
            raise RuntimeError("The scheduler has stopped. Create a new LocalScheduler.")
        self._started()
        return self

    def __exit__(self, *_error: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop the worker, and interrupt the jobs that are running."""
        if self._embedded:
            self._embedded.close()

    def dispatch(self, name: str, data: Any = None, *, delay: Duration | None = None) -> Run:
        wait = checked("delay", 0 if delay is None else delay, kinds.duration())
        return Run(self._started(), self._started().dispatch(name, data, wait))

    def get_run(self, run_id: str) -> Run:
        return Run(self._started(), self._started().ledger.occurrences[run_id])

    def stats(self) -> Stats:
        return self._started().ledger.stats()

    def dead_jobs(self) -> list[DeadJob]:
        """Newest first."""
        return list(self._started().ledger.dead_jobs.values())[::-1]

    def _started(self) -> EmbeddedScheduler:
        if self._embedded is None:
            app = warmed_app(self._worker, self._overrides, **self._changes)
            self._embedded = EmbeddedScheduler(app, skip_waits=self._skip_waits)
        return self._embedded
