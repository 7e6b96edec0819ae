"""One method for each thing that we ask of the API."""

import math
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import Any

from msgspec import UNSET
from msgspec.structs import replace

from milvaion_worker.client.rest.definitions import owner_of
from milvaion_worker.client.rest.http_pool import HttpPool
from milvaion_worker.client.rest.lists import Criterion, Lists, OccurrencePages, Operator
from milvaion_worker.client.rest.session import Request, Session
from milvaion_worker.client.rest.shapes import (
    CANCEL_REASON,
    NO_TIME,
    Dashboard,
    FailedRow,
    JobRow,
    OccurrenceRow,
    WorkerRow,
    shaped,
    updates,
)
from milvaion_worker.client.rest.workflows.api import WorkflowApi
from milvaion_worker.errors import (
    NotFoundError,
    OutcomeUnknownError,
    RefusedError,
    UnavailableError,
)
from milvaion_worker.options.client import ClientOptions
from milvaion_worker.protocol.outcomes import Status
from milvaion_worker.protocol.text import parse_time

_FAILED = "/jobs/occurrences/occurrence/failed"
_UNRESOLVED = Criterion("resolved", False)
_RESTARTED = "System restart detected"


class Api:
    def __init__(
        self, options: ClientOptions, pool: HttpPool, warn: Callable[[str], object]
    ) -> None:
        self.pool = pool
        self._session = Session(options, pool)
        self._send = self._session.send
        self._lists = Lists(self._session)
        self._warn = warn
        self.workflows = WorkflowApi(self._session, self._lists)

    def definitions_lock(self) -> AbstractAsyncContextManager[None]:
        """Held from reading job definitions until changing them, so that no change is stale."""
        return self.pool.lock("definitions")

    async def jobs_with_prefix(self, prefix: str) -> list[JobRow]:
        """Oldest first."""
        rows = await self._lists.rows(
            JobRow, Criterion("display_name", prefix, Operator.STARTS_WITH)
        )
        return sorted(rows, key=lambda row: row.id)

    async def jobs_mentioning(self, text: str, limit: int) -> list[JobRow]:
        """The newest with `text` in their name, tags or job type, in any case. Others may come."""
        newest_first = {"sortBy": "Id", "type": 1}
        return await self._lists.rows(
            JobRow, limit=limit, sorting=newest_first, searchTerm=text or None
        )

    async def lacks_time_zones(self) -> bool:
        """An old server accepts a zone but runs in UTC. Only its rows' lack of the field tells."""
        rows = await self._lists.rows(JobRow, limit=1)
        return any(row.time_zone_id is UNSET for row in rows)

    async def job(self, job_id: str, deadline: float = math.inf) -> JobRow | None:
        request = Request("GET", "/jobs/job", query={"jobId": job_id}, deadline=deadline)
        return await self._session.fetch_or_none(request, JobRow)

    async def create_job(self, fields: dict[str, Any]) -> str:
        reply = await self._send(Request("POST", "/jobs/job", fields, is_repeatable=False))
        for warning in reply.warnings:  # Such as: saved, but not scheduled until a restart.
            self._warn(f"Milvaion says of {fields['displayName']}: {warning}")
        return shaped(reply.data, str)

    async def update_job(
        self, job_id: str, changes: dict[str, Any], *, is_repeatable: bool = True
    ) -> None:
        """Raises `NotFoundError` if the job has been deleted."""
        body = {"id": job_id, **updates(changes)}
        try:
            await self._send(Request("PUT", "/jobs/job", body, is_repeatable=is_repeatable))
        except (RefusedError, UnavailableError, OutcomeUnknownError):
            # An older server answers for a missing job just as for an error of its own.
            if await self._lists.rows(JobRow, Criterion("id", job_id)):
                raise
            raise NotFoundError(f"Job not found: {job_id} has been deleted.") from None

    async def delete_job(self, job_id: str, *, pause_first: bool = False) -> None:
        """Delete a job with its occurrences and failed records. Refused while the job runs."""
        try:
            if pause_first:
                await self.update_job(job_id, {"isActive": False})
            # An older server looks only at the newest run. A deleted run cannot be cancelled.
            if {Status.QUEUED, Status.RUNNING}.intersection(await self.statuses_of(job_id)):
                raise RefusedError("Cannot delete a running or queued job")
            await self._send(Request("DELETE", "/jobs/job", query={"jobId": job_id}))
        except RefusedError as error:
            if not is_job_missing(error):
                raise

    async def trigger(self, job_id: str, raw_data: str, *, force: bool = False) -> str:
        body = {"jobId": job_id, "jobData": raw_data, "reason": "milvaion_worker", "force": force}
        request = Request("POST", "/jobs/job/trigger", body, is_repeatable=False)
        return await self._session.fetch(request, str)

    def occurrence_pages(self, *criteria: Criterion, deadline: float = math.inf) -> OccurrencePages:
        return OccurrencePages(self._session, criteria, deadline)

    async def occurrence_row(self, run_id: str, deadline: float = math.inf) -> OccurrenceRow | None:
        """Cheaper than `occurrence`, since a list row has no logs."""
        return next(iter(await self._occurrences(Criterion("id", run_id), deadline)), None)

    async def occurrences_of(self, job_id: str, deadline: float = math.inf) -> list[OccurrenceRow]:
        """The latest page of a job's occurrences, oldest first."""
        rows = await self._occurrences(Criterion("job_id", job_id), deadline)
        return sorted(rows, key=lambda row: row.id)

    async def statuses_of(self, job_id: str) -> list[Status]:
        """Of a job's latest occurrences, as the server shows them. No details are read."""
        rows = await self._latest_occurrences(Criterion("job_id", job_id), math.inf)
        return [row.status for row in rows]

    async def occurrence(self, run_id: str, deadline: float = math.inf) -> OccurrenceRow | None:
        path, query = "/jobs/occurrences/occurrence", {"occurrenceId": run_id}
        request = Request("GET", path, query=query, deadline=deadline)
        row = await self._session.fetch_or_none(request, OccurrenceRow)
        return row and _without_restart_failure(row)

    async def cancel(self, run_id: str) -> None:
        body = {"occurrenceId": run_id, "reason": CANCEL_REASON}
        await self._send(Request("POST", "/jobs/occurrences/cancel", body))

    async def unresolved(self, worker_id: str | None, limit: int | None = None) -> list[FailedRow]:
        """Newest first."""
        if not worker_id:
            return await self._lists.rows(FailedRow, _UNRESOLVED, limit=limit)
        # A record lacks its worker id if it overtook its run's first status. Its name then tells.
        by_name = Criterion("job_display_name", f"{worker_id}/", Operator.STARTS_WITH)
        rows: dict[str, FailedRow] = {}
        for owner in (Criterion("worker_id", worker_id), by_name):
            found = await self._lists.rows(
                FailedRow, _UNRESOLVED, owner, limit=limit, where=lambda r: owner_of(r) == worker_id
            )
            rows |= {row.id: row for row in found}
        in_order = sorted(rows.values(), key=lambda row: parse_time(row.failed_at) or NO_TIME)
        return in_order[::-1][:limit]

    async def count_unresolved(self) -> int:
        return await self._lists.count(FailedRow, _UNRESOLVED)

    async def failed(self, dead_id: str) -> FailedRow | None:
        request = Request("GET", _FAILED, query={"failedOccurrenceId": dead_id})
        return await self._session.fetch_or_none(request, FailedRow)

    async def resolve(self, dead_id: str, action: str, note: str | None) -> None:
        changes = {"resolved": True, "resolutionAction": action, "resolutionNote": note}
        await self._send(Request("PUT", _FAILED, {"idList": [dead_id], **updates(changes)}))

    async def dashboard(self) -> Dashboard:
        return await self._session.fetch(Request("GET", "/dashboard"), Dashboard)

    async def job_names_of(self, worker_id: str) -> list[str]:
        request = Request("GET", "/workers/worker", query={"workerId": worker_id})
        worker = await self._session.fetch_or_none(request, WorkerRow)
        return (worker and worker.job_names) or []

    async def _occurrences(self, criterion: Criterion, deadline: float) -> list[OccurrenceRow]:
        rows = await self._latest_occurrences(criterion, deadline)
        for number, row in enumerate(rows):
            if may_be_failed_by_restart(row):
                rows[number] = await self.occurrence(row.id, deadline) or row
        return rows

    async def _latest_occurrences(
        self, criterion: Criterion, deadline: float
    ) -> list[OccurrenceRow]:
        rows = await self.occurrence_pages(criterion, deadline=deadline).next()
        return list(filter(criterion.fits, rows))


def is_job_missing(error: RefusedError) -> bool:
    return str(error).startswith("Job not found")


def may_be_failed_by_restart(row: OccurrenceRow) -> bool:
    """A worker's report has a duration. Only the details tell whether a restart wrote this one."""
    return row.status is Status.FAILED and row.duration_ms is None


def _without_restart_failure(row: OccurrenceRow) -> OccurrenceRow:
    """An older server fails unfinished runs when it starts. They go on, and their reports count."""
    if not (row.exception or "").startswith(_RESTARTED):
        return row
    status = Status.UNKNOWN if may_be_failed_by_restart(row) else row.status
    return replace(row, status=status, exception=None)
