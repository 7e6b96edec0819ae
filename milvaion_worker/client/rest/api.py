"""One method for each endpoint. The server may silently ignore a filter, so rows are rechecked."""

import itertools
import math
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from milvaion_worker.client.rest.definitions import owner_of
from milvaion_worker.client.rest.http_pool import HttpPool
from milvaion_worker.client.rest.session import Request, Session
from milvaion_worker.client.rest.shapes import (
    NO_TIME,
    Dashboard,
    FailedRow,
    JobRow,
    OccurrenceRow,
    WorkerRow,
)
from milvaion_worker.errors import (
    NotFoundError,
    OutcomeUnknownError,
    RefusedError,
    UnavailableError,
    UnexpectedReplyError,
)
from milvaion_worker.options.client import ClientOptions
from milvaion_worker.protocol.outcomes import Status
from milvaion_worker.protocol.text import parse_time

T = TypeVar("T")
Row = TypeVar("Row", JobRow, FailedRow)
Criterion = dict[str, Any]

_STARTS_WITH, _EQUALS = 3, 5
_ASCENDING, _DESCENDING = 0, 1
_PAGE_ROWS = 200
_FAILED = "/jobs/occurrences/occurrence/failed"
_RESTARTED = "System restart detected"


class Api:
    def __init__(
        self, options: ClientOptions, pool: HttpPool, warn: Callable[[str], object]
    ) -> None:
        self.pool = pool
        self._send = Session(options, pool).send
        self._warn = warn

    async def jobs_named_from(self, prefix: str) -> list[JobRow]:
        """Oldest first."""
        rows = await self._jobs(
            [_criterion("DisplayName", prefix, _STARTS_WITH)],
            lambda row: (row.display_name or "").startswith(prefix),
        )
        return sorted(rows, key=lambda row: row.id)

    async def lacks_time_zones(self) -> bool:
        """An old server accepts a zone but runs in UTC. Only its rows' lack of the field tells."""
        rows = await self._jobs([], lambda _: True, limit=1)
        return any(row.time_zone_id is msgspec.UNSET for row in rows)

    async def job(self, job_id: str, deadline: float = math.inf) -> JobRow | None:
        request = Request("GET", "/jobs/job", query={"jobId": job_id}, deadline=deadline)
        return await self._fetch_or_none(request, JobRow)

    async def create_job(self, fields: dict[str, Any]) -> str:
        reply = await self._send(Request("POST", "/jobs/job", fields, is_repeatable=False))
        for warning in reply.warnings:  # Such as: saved, but not scheduled until a restart.
            self._warn(f"Milvaion says of {fields['displayName']}: {warning}")
        return _shaped(reply.data, str)

    async def update_job(
        self, job_id: str, changes: dict[str, Any], *, is_repeatable: bool = True
    ) -> None:
        """Raises `NotFoundError` if the job has been deleted."""
        body = {"id": job_id, **_updates(changes)}
        try:
            await self._send(Request("PUT", "/jobs/job", body, is_repeatable=is_repeatable))
        except (RefusedError, UnavailableError, OutcomeUnknownError):
            # An older server answers for a missing job just as for an error of its own.
            if await self._jobs([_criterion("Id", job_id)], lambda row: row.id == job_id):
                raise
            raise NotFoundError(f"Job not found: {job_id} has been deleted.") from None

    async def delete_job(self, job_id: str, *, pause_first: bool = False) -> None:
        """Delete a job with its occurrences and failed records. Refused while the job runs."""
        try:
            if pause_first:
                await self.update_job(job_id, {"isActive": False})
            await self._send(Request("DELETE", "/jobs/job", query={"jobId": job_id}))
        except RefusedError as error:
            if not is_job_missing(error):
                raise

    async def trigger(self, job_id: str, raw_data: str, *, force: bool = False) -> str:
        body = {"jobId": job_id, "jobData": raw_data, "reason": "milvaion_worker", "force": force}
        request = Request("POST", "/jobs/job/trigger", body, is_repeatable=False)
        return await self._fetch(request, str)

    async def occurrence_row(self, run_id: str, deadline: float = math.inf) -> OccurrenceRow | None:
        """Cheaper than `occurrence`, since a list row has no logs."""
        rows = await self._occurrences("Id", run_id, lambda row: row.id, deadline)
        return next(iter(rows), None)

    async def occurrences_of(self, job_id: str, deadline: float = math.inf) -> list[OccurrenceRow]:
        """The latest page of a job's occurrences, oldest first."""
        rows = await self._occurrences("JobId", job_id, lambda row: row.job_id, deadline)
        return sorted(rows, key=lambda row: row.id)

    async def occurrence(self, run_id: str, deadline: float = math.inf) -> OccurrenceRow | None:
        path, query = "/jobs/occurrences/occurrence", {"occurrenceId": run_id}
        request = Request("GET", path, query=query, deadline=deadline)
        row = await self._fetch_or_none(request, OccurrenceRow)
        return row and _without_verdict_of_restart(row)

    async def cancel(self, run_id: str) -> None:
        body = {"occurrenceId": run_id, "reason": "Cancelled through milvaion_worker"}
        await self._send(Request("POST", "/jobs/occurrences/cancel", body))

    async def unresolved(self, worker_id: str | None, limit: int | None = None) -> list[FailedRow]:
        """Newest first."""
        # A record lacks its worker id if it overtook its run's first status. Its name then tells.
        by_name = _criterion("JobDisplayName", f"{worker_id}/", _STARTS_WITH)
        searches = [[_criterion("WorkerId", worker_id)], [by_name]] if worker_id else [[]]
        rows: dict[str, FailedRow] = {}
        for criteria in searches:
            found = await self._pages(
                "/jobs/occurrences/failed",
                FailedRow,
                [_criterion("Resolved", False), *criteria],
                ("FailedAt", _DESCENDING),
                lambda row: not row.resolved and worker_id in (None, owner_of(row)),
                limit,
            )
            rows |= {row.id: row for row in found}
        in_order = sorted(rows.values(), key=lambda row: parse_time(row.failed_at) or NO_TIME)
        return in_order[::-1][:limit]

    async def count_unresolved(self) -> int:
        body = _page(1, [_criterion("Resolved", False)], ("FailedAt", _DESCENDING), _PAGE_ROWS)
        reply = await self._send(Request("PATCH", "/jobs/occurrences/failed", body))
        if any(row.resolved for row in _shaped(reply.data or [], list[FailedRow])):
            # The server ignored the filter, so its total includes resolved rows.
            return len(await self.unresolved(None))
        return reply.total_data_count or 0

    async def failed(self, dead_id: str) -> FailedRow | None:
        request = Request("GET", _FAILED, query={"failedOccurrenceId": dead_id})
        return await self._fetch_or_none(request, FailedRow)

    async def resolve(self, dead_id: str, action: str, note: str | None) -> None:
        changes = {"resolved": True, "resolutionAction": action, "resolutionNote": note}
        await self._send(Request("PUT", _FAILED, {"idList": [dead_id], **_updates(changes)}))

    async def dashboard(self) -> Dashboard:
        return await self._fetch(Request("GET", "/dashboard"), Dashboard)

    async def job_names_of(self, worker_id: str) -> list[str]:
        request = Request("GET", "/workers/worker", query={"workerId": worker_id})
        worker = await self._fetch_or_none(request, WorkerRow)
        return (worker and worker.job_names) or []

    async def _jobs(
        self, criteria: list[Criterion], fits: Callable[[JobRow], bool], limit: int | None = None
    ) -> list[JobRow]:
        return await self._pages("/jobs", JobRow, criteria, ("Id", _ASCENDING), fits, limit)

    async def _occurrences(
        self, field: str, value: str, read: Callable[[OccurrenceRow], object], deadline: float
    ) -> list[OccurrenceRow]:
        body = {"rowCount": _PAGE_ROWS, "filtering": {"criterias": [_criterion(field, value)]}}
        reply = await self._send(Request("PATCH", "/jobs/occurrences", body, deadline=deadline))
        rows = [row for row in _shaped(reply.data or [], list[OccurrenceRow]) if read(row) == value]
        for number, row in enumerate(rows):
            # A worker's report has a duration. Only the details tell whether a restart wrote this.
            if row.status is Status.FAILED and row.duration_ms is None:
                rows[number] = await self.occurrence(row.id, deadline) or row
        return rows

    async def _pages(
        self,
        path: str,
        shape: type[Row],
        criteria: list[Criterion],
        order: tuple[str, int],
        fits: Callable[[Row], bool],
        limit: int | None,
    ) -> list[Row]:
        rows: dict[str, Row] = {}  # By id, since a new row shifts the pages.
        for number in itertools.count(1):
            body = _page(number, criteria, order, min(limit or _PAGE_ROWS, _PAGE_ROWS))
            reply = await self._send(Request("PATCH", path, body))
            page = (_shaped(item, shape) for item in reply.data or [])
            rows |= {row.id: row for row in page if fits(row)}
            # Milvaion answers a request for a page past the end with an error.
            if len(rows) >= (limit or math.inf) or number >= (reply.total_page_count or 0):
                break
        return list(rows.values())[:limit]

    async def _fetch(self, request: Request, shape: type[T]) -> T:
        return _shaped((await self._send(request)).data, shape)

    async def _fetch_or_none(self, request: Request, shape: type[T]) -> T | None:
        data = (await self._send(request)).data
        return None if data is None else _shaped(data, shape)


def is_job_missing(error: RefusedError) -> bool:
    return str(error).startswith("Job not found")


def _without_verdict_of_restart(row: OccurrenceRow) -> OccurrenceRow:
    """An older server fails unfinished runs when it starts. They go on, and their reports count."""
    if not (row.exception or "").startswith(_RESTARTED):
        return row
    status = Status.UNKNOWN if row.status is Status.FAILED else row.status
    return replace(row, status=status, exception=None)


def _criterion(field: str, value: object, operator: int = _EQUALS) -> Criterion:
    return {"filterBy": field, "value": value, "type": operator}


def _page(
    number: int, criteria: list[Criterion], order: tuple[str, int], size: int
) -> dict[str, Any]:
    return {
        "pageNumber": number,
        "rowCount": size,
        "sorting": {"sortBy": order[0], "type": order[1]},
        "filtering": {"criterias": criteria},
    }


def _updates(changes: dict[str, Any]) -> dict[str, Any]:
    return {name: {"value": value, "isUpdated": True} for name, value in changes.items()}


def _shaped(data: Any, shape: type[T]) -> T:
    try:
        return msgspec.convert(data, shape)
    except msgspec.ValidationError as error:
        raise UnexpectedReplyError(f"Milvaion's reply has an unknown shape: {error}.") from None
