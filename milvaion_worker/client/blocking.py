"""The client for code that is not async."""

import uuid
from collections.abc import Coroutine
from typing import Any, Generic, Self, TypeVar, Unpack, overload

from milvaion_worker.client.asynchronous import AsyncClient
from milvaion_worker.client.connecting import Connecting
from milvaion_worker.client.dispatches import DispatchKeywords, When
from milvaion_worker.client.records import DeadJob, LogLine, RunResult, Stats
from milvaion_worker.client.runs import AsyncRun
from milvaion_worker.jobs.registration.job_ref import (
    AnyAsyncJob,
    AnyJob,
    AsyncJobWithData,
    AsyncJobWithoutData,
    Data,
    JobData,
    JobWithData,
    JobWithoutData,
    Result,
)
from milvaion_worker.options import Duration
from milvaion_worker.protocol.outcomes import Status

T = TypeVar("T")


def complete(operation: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine with no event loop. Over a blocking backend, it never suspends."""
    try:
        operation.send(None)
    except StopIteration as done:
        result: T = done.value
        return result
    raise RuntimeError("A blocking operation was suspended.")


class Run(Generic[Result]):
    """One dispatch of a job, through all its retries."""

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

    def cancel(self) -> bool:
        """`False` if the run had ended in another way. Milvaion cannot cancel a queued run."""
        return complete(self._run.cancel())

    def wait(self, timeout: Duration | None = None) -> RunResult[Result]:
        """Return the outcome, whatever it is. Raises `TimeoutError` only at the deadline."""
        return complete(self._run.wait(timeout))

    def __repr__(self) -> str:
        return f"<Run {self.id}>"


class Client(Connecting):
    """Dispatches and follows jobs. Threads can share it, and it survives a fork."""

    _blocks = True

    @overload
    def dispatch(
        self, name: str, data: Any = None, **options: Unpack[DispatchKeywords]
    ) -> Run[Any]: ...
    @overload
    def dispatch(
        self,
        name: AsyncJobWithData[Data, Result],
        data: JobData[Data],
        **options: Unpack[DispatchKeywords],
    ) -> Run[Result]: ...
    @overload
    def dispatch(
        self,
        name: JobWithData[Data, Result],
        data: JobData[Data],
        **options: Unpack[DispatchKeywords],
    ) -> Run[Result]: ...
    @overload
    def dispatch(
        self, name: AsyncJobWithoutData[Result], **options: Unpack[DispatchKeywords]
    ) -> Run[Result]: ...
    @overload
    def dispatch(
        self, name: JobWithoutData[Result], **options: Unpack[DispatchKeywords]
    ) -> Run[Result]: ...
    def dispatch(
        self,
        name: AnyJob,
        data: Any = None,
        *,
        delay: When | None = None,
        expires: When | None = None,
        max_attempts: int | None = None,
        allow_secret_references: bool = False,
    ) -> Run[Any]:
        """Have a job run. `name` is its name, its handler or a `JobRef`.

        With a handler or a `JobRef`, the data is checked first and the result has its type.
        """
        job: Any = name  # The overloads have checked it against the data.
        dispatching = self._operations.dispatch(
            job,
            data,
            delay=delay,
            expires=expires,
            max_attempts=max_attempts,
            allow_secret_references=allow_secret_references,
        )
        return Run(complete(dispatching))

    @overload
    def get_run(self, run_id: str | uuid.UUID, job: AnyAsyncJob[Result]) -> Run[Result]: ...
    @overload
    def get_run(
        self, run_id: str | uuid.UUID, job: AnyJob[Result] | None = None
    ) -> Run[Result]: ...
    def get_run(self, run_id: str | uuid.UUID, job: AnyJob | None = None) -> Run[Any]:
        """Given the run's handler or `JobRef`, its result has the declared type."""
        return Run(complete(self._operations.get_run(run_id, job)))

    def stats(self) -> Stats:
        return complete(self._operations.stats())

    def dead_jobs(self, limit: int = 100) -> list[DeadJob]:
        """The unresolved dead jobs, newest first."""
        return complete(self._operations.dead_jobs(limit))

    def get_dead_job(self, dead_id: str | uuid.UUID) -> DeadJob:
        return complete(self._operations.get_dead_job(dead_id))

    def retry_dead_job(
        self, dead_id: str | uuid.UUID, *, allow_secret_references: bool = False
    ) -> Run:
        """Dispatch a dead job's data again as a new run, and resolve the dead job."""
        retrying = self._operations.retry_dead_job(
            dead_id, allow_secret_references=allow_secret_references
        )
        return Run(complete(retrying))

    def resolve_dead_job(self, dead_id: str | uuid.UUID, note: str | None = None) -> None:
        """Mark a dead job as resolved without running it."""
        complete(self._operations.resolve_dead_job(dead_id, note))

    def close(self) -> None:
        complete(self._operations.close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self.close()

    @property
    def _operations(self) -> AsyncClient:
        return AsyncClient._on(self._backend)
