"""The client for code that is not async."""

import uuid
from collections.abc import Iterable
from typing import Any, Self, Unpack, overload

from milvaion_worker.client.asynchronous import AsyncClient
from milvaion_worker.client.base import BaseClient
from milvaion_worker.client.batches import AsyncBatch
from milvaion_worker.client.blocking_runs import Batch, Run
from milvaion_worker.client.dispatches import DispatchKeywords, Key, RunKeywords, When
from milvaion_worker.client.records import DeadJob, Stats
from milvaion_worker.client.workflow_runs import WorkflowRun
from milvaion_worker.errors import BatchDispatchError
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
from milvaion_worker.jobs.running.coroutines import complete
from milvaion_worker.jobs.workflows.workflow import Workflow
from milvaion_worker.protocol.outcomes import Status

__all__ = ["Batch", "Client", "Run"]


class Client(BaseClient):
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
        idempotency_key: Key | None = None,
        allow_secret_references: bool = False,
    ) -> Run[Any]:
        """Have a job run. `name` is its name, its handler or a `JobRef`.

        With a handler or a `JobRef`, the data is checked first and the result has its type.
        Of the dispatches of one job with one `idempotency_key` within a day, one runs.
        """
        job: Any = name  # The overloads have checked it against the data.
        dispatching = self._operations.dispatch(
            job,
            data,
            delay=delay,
            expires=expires,
            max_attempts=max_attempts,
            idempotency_key=idempotency_key,
            allow_secret_references=allow_secret_references,
        )
        return Run(complete(dispatching))

    @overload
    def dispatch_many(
        self, job: str, items: Iterable[Any], **options: Unpack[RunKeywords]
    ) -> Batch[Any]: ...
    @overload
    def dispatch_many(
        self,
        job: AsyncJobWithData[Data, Result],
        items: Iterable[JobData[Data]],
        **options: Unpack[RunKeywords],
    ) -> Batch[Result]: ...
    @overload
    def dispatch_many(
        self,
        job: JobWithData[Data, Result],
        items: Iterable[JobData[Data]],
        **options: Unpack[RunKeywords],
    ) -> Batch[Result]: ...
    def dispatch_many(
        self,
        job: AnyJob,
        items: Iterable[Any],
        *,
        expires: When | None = None,
        max_attempts: int | None = None,
        allow_secret_references: bool = False,
    ) -> Batch[Any]:
        """Have a job run once for each item, which is that run's data.

        All items are checked first. If the sending then fails, this raises `BatchDispatchError`.
        """
        any_job: Any = job  # The overloads have checked it against the items.
        dispatching = self._operations.dispatch_many(
            any_job,
            items,
            expires=expires,
            max_attempts=max_attempts,
            allow_secret_references=allow_secret_references,
        )
        try:
            return Batch(complete(dispatching))
        except BatchDispatchError as error:
            if isinstance(error.batch, AsyncBatch):  # Else a generator of items has raised it.
                error.batch = Batch(error.batch)
                error.sent = dict(zip(error.sent, error.batch.runs, strict=True))
            raise

    @overload
    def runs(
        self, job: AnyAsyncJob[Result], status: Status | None = None, limit: int = 100
    ) -> list[Run[Result]]: ...
    @overload
    def runs(
        self, job: AnyJob[Result] | None = None, status: Status | None = None, limit: int = 100
    ) -> list[Run[Result]]: ...
    def runs(
        self, job: AnyJob | None = None, status: Status | None = None, limit: int = 100
    ) -> list[Run[Any]]:
        """The latest runs, newest first. With a worker id, only those of that worker."""
        return [Run(run) for run in complete(self._operations.runs(job, status, limit))]

    @overload
    def get_run(self, run_id: str | uuid.UUID, job: AnyAsyncJob[Result]) -> Run[Result]: ...
    @overload
    def get_run(
        self, run_id: str | uuid.UUID, job: AnyJob[Result] | None = None
    ) -> Run[Result]: ...
    def get_run(self, run_id: str | uuid.UUID, job: AnyJob | None = None) -> Run[Any]:
        """Given the run's handler or `JobRef`, its result has the declared type."""
        return Run(complete(self._operations.get_run(run_id, job)))

    @overload
    def get_batch(
        self, run_ids: Iterable[str | uuid.UUID], job: AnyAsyncJob[Result]
    ) -> Batch[Result]: ...
    @overload
    def get_batch(
        self, run_ids: Iterable[str | uuid.UUID], job: AnyJob[Result]
    ) -> Batch[Result]: ...
    def get_batch(self, run_ids: Iterable[str | uuid.UUID], job: AnyJob) -> Batch[Any]:
        """Follow the runs of a `dispatch_many` again, as in another process. Sends no request."""
        return Batch(complete(self._operations.get_batch(run_ids, job)))

    @overload
    def trigger(self, workflow: str, input: Any = None) -> WorkflowRun: ...
    @overload
    def trigger(self, workflow: Workflow[None]) -> WorkflowRun: ...
    @overload
    def trigger(self, workflow: Workflow[Data], input: JobData[Data]) -> WorkflowRun: ...
    def trigger(self, workflow: Workflow[Any] | str, input: Any = None) -> WorkflowRun:
        """Start a run of a workflow, given as the object or by its name.

        With the object, the input is checked against its type and the results have theirs.
        """
        any_workflow: Any = workflow  # The overloads have checked it against the input.
        return WorkflowRun(complete(self._operations.trigger(any_workflow, input)))

    def get_workflow_run(
        self, run_id: str | uuid.UUID, workflow: Workflow[Any] | None = None
    ) -> WorkflowRun:
        """Given the run's workflow, its steps' results have the declared types."""
        return WorkflowRun(complete(self._operations.get_workflow_run(run_id, workflow)))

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
        return AsyncClient._with_backend(self._backend)
