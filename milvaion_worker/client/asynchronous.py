"""The operations of a client. `Client` runs these same coroutines."""

import itertools
import json
import uuid
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any, Self, Unpack, overload

from milvaion_worker.client.base import BaseClient
from milvaion_worker.client.batch_dispatch import BatchDispatch
from milvaion_worker.client.batches import MOST_RUNS, AsyncBatch
from milvaion_worker.client.dispatches import (
    DispatchKeywords,
    Key,
    RunKeywords,
    When,
    checked_dispatch,
)
from milvaion_worker.client.job_warnings import warn_if_leaving_machine
from milvaion_worker.client.records import DeadJob, Stats
from milvaion_worker.client.runs import AsyncRun
from milvaion_worker.client.workflow_runs import AsyncWorkflowRun, checked_input, name_of_workflow
from milvaion_worker.errors import ClientError, InvalidRequestError, NotFoundError, RefusedError
from milvaion_worker.jobs.data.dispatch_data import refuse_secret_references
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
from milvaion_worker.jobs.registration.target import Target, target_of
from milvaion_worker.jobs.workflows.workflow import Workflow
from milvaion_worker.options import kinds
from milvaion_worker.options.fields import checked_argument
from milvaion_worker.protocol.outcomes import Status

_STATUS = kinds.instance_of(Status, "a Status, such as Status.FAILED").optional()
_RUNS_LIMIT = kinds.whole_number(1, 1000)
_NOTE = kinds.matching(r"[^\x00\ud800-\udfff]*", "text with no NUL or lone surrogate").optional()


class AsyncClient(BaseClient):
    """Dispatches and follows jobs from async code. It serves any number of event loops."""

    _blocks = False

    @overload
    async def dispatch(
        self, name: str, data: Any = None, **options: Unpack[DispatchKeywords]
    ) -> AsyncRun[Any]: ...
    @overload
    async def dispatch(
        self,
        name: AsyncJobWithData[Data, Result],
        data: JobData[Data],
        **options: Unpack[DispatchKeywords],
    ) -> AsyncRun[Result]: ...
    @overload
    async def dispatch(
        self,
        name: JobWithData[Data, Result],
        data: JobData[Data],
        **options: Unpack[DispatchKeywords],
    ) -> AsyncRun[Result]: ...
    @overload
    async def dispatch(
        self, name: AsyncJobWithoutData[Result], **options: Unpack[DispatchKeywords]
    ) -> AsyncRun[Result]: ...
    @overload
    async def dispatch(
        self, name: JobWithoutData[Result], **options: Unpack[DispatchKeywords]
    ) -> AsyncRun[Result]: ...
    async def dispatch(
        self,
        name: AnyJob,
        data: Any = None,
        *,
        delay: When | None = None,
        expires: When | None = None,
        max_attempts: int | None = None,
        idempotency_key: Key | None = None,
        allow_secret_references: bool = False,
    ) -> AsyncRun[Any]:
        """Have a job run. `name` is its name, its handler or a `JobRef`.

        With a handler or a `JobRef`, the data is checked first and the result has its type.
        Of the dispatches of one job with one `idempotency_key` within a day, one runs.
        """
        target = target_of(name, self._backend.own_jobs)
        with self._sending(target) as trace:
            dispatch = checked_dispatch(
                target,
                data,
                trace,
                delay=delay,
                expires=expires,
                max_attempts=max_attempts,
                idempotency_key=idempotency_key,
                allow_secret_references=allow_secret_references,
            )
            return AsyncRun(self._backend, await self._backend.dispatch(dispatch), target)

    @overload
    async def dispatch_many(
        self, job: str, items: Iterable[Any], **options: Unpack[RunKeywords]
    ) -> AsyncBatch[Any]: ...
    @overload
    async def dispatch_many(
        self,
        job: AsyncJobWithData[Data, Result],
        items: Iterable[JobData[Data]],
        **options: Unpack[RunKeywords],
    ) -> AsyncBatch[Result]: ...
    @overload
    async def dispatch_many(
        self,
        job: JobWithData[Data, Result],
        items: Iterable[JobData[Data]],
        **options: Unpack[RunKeywords],
    ) -> AsyncBatch[Result]: ...
    async def dispatch_many(
        self,
        job: AnyJob,
        items: Iterable[Any],
        *,
        expires: When | None = None,
        max_attempts: int | None = None,
        allow_secret_references: bool = False,
    ) -> AsyncBatch[Any]:
        """Have a job run once for each item, which is that run's data.

        All items are checked first. If the sending then fails, this raises `BatchDispatchError`.
        """
        target = target_of(job, self._backend.own_jobs)
        with self._sending(target) as trace:
            dispatch = BatchDispatch(self._backend, target)
            dispatch.check(
                items,
                trace,
                expires=expires,
                max_attempts=max_attempts,
                allow_secret_references=allow_secret_references,
            )
            return await dispatch.send()

    @overload
    async def runs(
        self, job: AnyAsyncJob[Result], status: Status | None = None, limit: int = 100
    ) -> list[AsyncRun[Result]]: ...
    @overload
    async def runs(
        self, job: AnyJob[Result] | None = None, status: Status | None = None, limit: int = 100
    ) -> list[AsyncRun[Result]]: ...
    async def runs(
        self, job: AnyJob | None = None, status: Status | None = None, limit: int = 100
    ) -> list[AsyncRun[Any]]:
        """The latest runs, newest first. With a worker id, only those of that worker."""
        target = None if job is None else target_of(job, self._backend.own_jobs)
        found = await self._backend.find_runs(
            target,
            checked_argument("status", status, _STATUS),
            checked_argument("limit", limit, _RUNS_LIMIT),
        )
        return [
            AsyncRun(self._backend, handle, replace(target, name=name) if target else Target(name))
            for handle, name in found
        ]

    @overload
    async def get_run(
        self, run_id: str | uuid.UUID, job: AnyAsyncJob[Result]
    ) -> AsyncRun[Result]: ...
    @overload
    async def get_run(
        self, run_id: str | uuid.UUID, job: AnyJob[Result] | None = None
    ) -> AsyncRun[Result]: ...
    async def get_run(self, run_id: str | uuid.UUID, job: AnyJob | None = None) -> AsyncRun[Any]:
        """Given the run's handler or `JobRef`, its result has the declared type."""
        target = None if job is None else target_of(job, self._backend.own_jobs)
        handle, job_name = await self._backend.find_run(_id_of("run", run_id))
        if target and target.name.lower() != job_name.lower():
            raise NotFoundError(f"There is no run {handle.id} of {target.name}.")
        return AsyncRun(self._backend, handle, target or Target(job_name))

    @overload
    async def get_batch(
        self, run_ids: Iterable[str | uuid.UUID], job: AnyAsyncJob[Result]
    ) -> AsyncBatch[Result]: ...
    @overload
    async def get_batch(
        self, run_ids: Iterable[str | uuid.UUID], job: AnyJob[Result]
    ) -> AsyncBatch[Result]: ...
    async def get_batch(self, run_ids: Iterable[str | uuid.UUID], job: AnyJob) -> AsyncBatch[Any]:
        """Follow the runs of a `dispatch_many` again, as in another process. Sends no request."""
        target = target_of(job, self._backend.own_jobs)
        ids = [] if isinstance(run_ids, str) else list(itertools.islice(run_ids, MOST_RUNS + 1))
        if isinstance(run_ids, str) or len(ids) > MOST_RUNS:
            raise InvalidRequestError(f"run_ids must be a list of at most {MOST_RUNS:,} ids.")
        handles = (self._backend.occurrence(_id_of("run", each)) for each in ids)
        runs: list[AsyncRun] = [AsyncRun(self._backend, handle, target) for handle in handles]
        return AsyncBatch(self._backend, target, runs)

    @overload
    async def trigger(self, workflow: str, input: Any = None) -> AsyncWorkflowRun: ...
    @overload
    async def trigger(self, workflow: Workflow[None]) -> AsyncWorkflowRun: ...
    @overload
    async def trigger(self, workflow: Workflow[Data], input: JobData[Data]) -> AsyncWorkflowRun: ...
    async def trigger(self, workflow: Workflow[Any] | str, input: Any = None) -> AsyncWorkflowRun:
        """Start a run of a workflow, given as the object or by its name.

        With the object, the input is checked against its type and the results have theirs.
        """
        from milvaion_worker.jobs.workflows.compiler import digest_of

        name, raw_input = name_of_workflow(workflow), checked_input(workflow, input)
        declared = workflow if isinstance(workflow, Workflow) else None
        warn_if_leaving_machine(self._backend, Target(name))
        digest = digest_of(declared) if declared else None
        run_id, name = await self._backend.trigger(name, digest, raw_input)
        return AsyncWorkflowRun(self._backend, self._backend.workflow_run(run_id), name, declared)

    async def get_workflow_run(
        self, run_id: str | uuid.UUID, workflow: Workflow[Any] | None = None
    ) -> AsyncWorkflowRun:
        """Given the run's workflow, its steps' results have the declared types."""
        handle = self._backend.workflow_run(_id_of("run", run_id))
        name = await handle.workflow_name()
        if workflow is not None and name_of_workflow(workflow).lower() != name.lower():
            raise NotFoundError(f"There is no run {handle.id} of {name_of_workflow(workflow)}.")
        declared = workflow if isinstance(workflow, Workflow) else None
        return AsyncWorkflowRun(self._backend, handle, name, declared)

    async def stats(self) -> Stats:
        return await self._backend.stats()

    async def dead_jobs(self, limit: int = 100) -> list[DeadJob]:
        """The unresolved dead jobs, newest first."""
        return await self._backend.dead_jobs(
            checked_argument("limit", limit, kinds.whole_number(1))
        )

    async def get_dead_job(self, dead_id: str | uuid.UUID) -> DeadJob:
        return await self._backend.find_dead_job(_id_of("dead job", dead_id))

    async def retry_dead_job(
        self, dead_id: str | uuid.UUID, *, allow_secret_references: bool = False
    ) -> AsyncRun:
        """Dispatch a dead job's data again as a new run, and resolve the dead job."""
        dead = await self.get_dead_job(dead_id)
        if dead.resolved:
            raise RefusedError(f"The dead job {dead.id} was already retried or resolved.")
        if not allow_secret_references:
            refuse_secret_references(json.dumps(dead.data, ensure_ascii=False))
        run = AsyncRun(self._backend, await self._backend.run_again(dead.id), Target(dead.job_name))
        try:
            await self._backend.resolve(dead.id, "Retried", f"New occurrence {run.id}")
        except ClientError as error:
            # The bare error would suggest that the retry failed, and invite a second one.
            raise ClientError(
                f"The dead job {dead.id} runs again as {run.id}, but is not resolved yet. {error}"
            ) from None
        return run

    async def resolve_dead_job(self, dead_id: str | uuid.UUID, note: str | None = None) -> None:
        """Mark a dead job as resolved without running it."""
        note = checked_argument("note", note, _NOTE)
        # Milvaion reports success for an id that it does not know.
        dead = await self.get_dead_job(dead_id)
        await self._backend.resolve(dead.id, "Resolved", note)

    async def close(self) -> None:
        await self._backend.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_error: object) -> None:
        await self.close()

    def _sending(self, target: Target) -> AbstractContextManager[Mapping[str, str]]:
        """Surrounds the sending of runs, and yields the headers of the caller's trace."""
        warn_if_leaving_machine(self._backend, target)
        tracer = self._backend.tracer
        return tracer(target.name) if tracer else nullcontext({})


def _id_of(what: str, given: object) -> str:
    try:
        found = uuid.UUID(str(given).strip())
    except ValueError:
        raise NotFoundError(f"There is no {what} {str(given)[:50]!r}: an id is a UUID.") from None
    if not found.int:  # Milvaion would call the request invalid.
        raise NotFoundError(f"There is no {what} {found}.")
    return str(found)
