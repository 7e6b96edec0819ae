"""One method for each endpoint. The server may silently ignore a filter, so rows are rechecked."""

import itertools
import math
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec

from milvaion_worker.client.rest.http_pool import HttpPool
from milvaion_worker.client.rest.session import Request, Session
from milvaion_worker.client.rest.shapes import (
    Dashboard,
    FailedRow,
    JobRow,
    OccurrenceRow,
    WorkerRow,
)
from milvaion_worker.errors import RefusedError, UnexpectedReplyError
from milvaion_worker.options.client import ClientOptions

T = TypeVar("T")
Row = TypeVar("Row", JobRow, FailedRow)

_STARTS_WITH, _EQUALS = 3, 5
_ASCENDING, _DESCENDING = 0, 1
_PAGE_ROWS = 200
_FAILED = "/jobs/occurrences/occurrence/failed"


class Api:
    def __init__(
        self, options: ClientOptions, pool: HttpPool, warn: Callable[[str], object]
    ) -> None:
        self.pool = pool
        self._send = Session(options, pool).send
        self._warn = warn

    async def jobs_named_from(self, prefix: str) -> list[JobRow]:
        """Oldest first."""
        rows = await self._pages(
            "/jobs",
            JobRow,
            [_criterion("DisplayName", prefix, _STARTS_WITH)],
            ("Id", _ASCENDING),
            lambda row: (row.display_name or "").startswith(prefix),
        )
        return sorted(rows, key=lambda row: row.id)

    async def job(self, job_id: str, deadline: float = math.inf) -> JobRow | None:
        request = Request("GET", "/jobs/job", query={"jobId": job_id}, deadline=deadline)
        return await self._fetch_or_none(request, JobRow)

    async def create_job(self, fields: dict[str, Any]) -> str:
        reply = await self._send(Request("POST", "/jobs/job", fields, is_repeatable=False))
        for warning in reply.warnings:  # Such as: saved, but not scheduled until a restart.
            self._warn(f"Milvaion says of {fields['displayName']}: {warning}")
        return _shaped(reply.data, str)

    async def update_job(self, job_id: str, changes: dict[str, Any]) -> None:
        await self._send(Request("PUT", "/jobs/job", {"id": job_id, **_updates(changes)}))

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
        rows = await self._occurrences("Id", run_id, deadline)
        return next((row for row in rows if row.id == run_id), None)

    async def occurrences_of(self, job_id: str, deadline: float = math.inf) -> list[OccurrenceRow]:
        """The latest page of a job's occurrences, oldest first."""
        rows = await self._occurrences("JobId", job_id, deadline)
        return sorted((row for row in rows if row.job_id == job_id), key=lambda row: row.id)

    async def occurrence(self, run_id: str, deadline: float = math.inf) -> OccurrenceRow | None:
        path, query = "/jobs/occurrences/occurrence", {"occurrenceId": run_id}
        request = Request("GET", path, query=query, deadline=deadline)
        return await self._fetch_or_none(request, OccurrenceRow)

    async def cancel(self, run_id: str) -> None:
        body = {"occurrenceId": run_id, "reason": "Cancelled through milvaion_worker"}
        await self._send(Request("POST", "/jobs/occurrences/cancel", body))

    async def unresolved(self, worker_id: str | None, limit: float = math.inf) -> list[FailedRow]:
        """Newest first."""
        criteria = [_criterion("Resolved", False)]
        if worker_id:
            criteria.append(_criterion("WorkerId", worker_id))
        return await self._pages(
            "/jobs/occurrences/failed",
            FailedRow,
            criteria,
            ("FailedAt", _DESCENDING),
            lambda row: not row.resolved and worker_id in (None, row.worker_id),
            limit,
        )

    async def count_unresolved(self) -> int:
        body = _page(1, [_criterion("Resolved", False)], ("FailedAt", _DESCENDING))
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

    async def _occurrences(self, field: str, value: str, deadline: float) -> list[OccurrenceRow]:
        body = {"rowCount": _PAGE_ROWS, "filtering": {"criterias": [_criterion(field, value)]}}
        reply = await self._send(Request("PATCH", "/jobs/occurrences", body, deadline=deadline))
        return _shaped(reply.data or [], list[OccurrenceRow])

    async def _pages(
        self,
        path: str,
        shape: type[Row],
        criteria: list[dict[str, Any]],
        order: tuple[str, int],
        fits: Callable[[Row], bool],
        limit: float = math.inf,
    ) -> list[Row]:
        rows: dict[str, Row] = {}  # By id, since a new row shifts the pages.
        for number in itertools.count(1):
            body = _page(number, criteria, order)
            reply = await self._send(Request("PATCH", path, body))
            for row in filter(fits, (_shaped(item, shape) for item in reply.data or [])):
                if len(rows) < limit:
                    rows[row.id] = row
            # Milvaion answers a request for a page past the end with an error.
            if len(rows) >= limit or number >= (reply.total_page_count or 0):
                break
        return list(rows.values())

    async def _fetch(self, request: Request, shape: type[T]) -> T:
        return _shaped((await self._send(request)).data, shape)

    async def _fetch_or_none(self, request: Request, shape: type[T]) -> T | None:
        data = (await self._send(request)).data
        return None if data is None else _shaped(data, shape)


def is_job_missing(error: RefusedError) -> bool:
    return str(error).startswith("Job not found")


def _criterion(field: str, value: object, operator: int = _EQUALS) -> dict[str, Any]:
    return {"filterBy": field, "value": value, "type": operator}


def _page(number: int, criteria: list[dict[str, Any]], order: tuple[str, int]) -> dict[str, Any]:
    return {
        "pageNumber": number,
        "rowCount": _PAGE_ROWS,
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
