"""Follows one run on the server."""

import math
from datetime import UTC, datetime
from typing import TypeVar

from milvaion_worker.client.records import ENDED, LogLine, RunResult, StoredResult, stored_result
from milvaion_worker.client.rest.api import Api
from milvaion_worker.client.rest.definitions import is_marked_fired
from milvaion_worker.client.rest.shapes import NO_TIME, JobRow, LogRow
from milvaion_worker.errors import NotFoundError, RefusedError
from milvaion_worker.protocol.outcomes import Status
from milvaion_worker.protocol.text import parse_time

T = TypeVar("T")


class OccurrenceRun:
    def __init__(self, api: Api, occurrence_id: str) -> None:
        self.id = occurrence_id
        self._api = api

    async def status(self, deadline: float = math.inf) -> Status:
        # The list lacks the row if it was deleted, but also if the server ignored our filter.
        row = await self._api.occurrence_row(self.id, deadline)
        return self._found(row or await self._api.occurrence(self.id, deadline)).status

    async def logs(self) -> list[LogLine]:
        rows = self._found(await self._api.occurrence(self.id)).logs or []
        distinct = {row.id or id(row): row for row in rows}.values()
        return sorted(map(_log_line, distinct), key=lambda line: line.timestamp)

    async def cancel(self) -> bool:
        try:
            await self._api.cancel(self.id)
        except RefusedError as refusal:
            status = await self.status()
            if status in ENDED:
                return status is Status.CANCELLED
            if status is Status.UNKNOWN:
                raise RefusedError(
                    "Milvaion has lost track of the run, in a restart or a long silence, and "
                    f"cannot cancel it. It may still be running. {refusal}"
                ) from None
            if status is not Status.RUNNING:
                raise RefusedError(f"Milvaion cancels only running jobs: {refusal}") from None
            await self._api.cancel(self.id)  # The run has started since the refusal.
        return True

    async def outcome(self, deadline: float) -> StoredResult | Status:
        if (status := await self.status(deadline)) not in ENDED:
            return status
        row = self._found(await self._api.occurrence(self.id, deadline))
        return stored_result(row.job_name or "", row.status, row.result, row.exception)

    def _found(self, row: T | None) -> T:
        if row is None:
            raise NotFoundError(f"The run {self.id} has been deleted.")
        return row


class DelayedRun:
    """A delayed dispatch. Its id is a one-off job's, which has no occurrence until it is due."""

    def __init__(
        self, api: Api, job_id: str, due_at: datetime | None, started: OccurrenceRun | None = None
    ) -> None:
        self.id = job_id
        self._api = api
        self._due_at = due_at or NO_TIME
        self._state: OccurrenceRun | Status = started or Status.QUEUED

    async def is_waiting(self) -> bool:
        """Whether the run is still to come due."""
        try:
            return await self._refresh() is Status.QUEUED
        except NotFoundError:
            return False

    async def status(self) -> Status:
        state = await self._refresh()
        return state if isinstance(state, Status) else await state.status()

    async def logs(self) -> list[LogLine]:
        state = await self._refresh()
        return [] if isinstance(state, Status) else await state.logs()

    async def cancel(self) -> bool:
        if await self._refresh() is Status.QUEUED:
            try:
                await self._api.delete_job(self.id)
                self._state = Status.CANCELLED
            except RefusedError:
                # If the run is no longer queued, it has just come due and is cancelled below.
                if await self._refresh() is Status.QUEUED:
                    raise
        return isinstance(self._state, Status) or await self._state.cancel()

    async def outcome(self, deadline: float) -> StoredResult | Status:
        state = await self._refresh(deadline)
        if state is Status.CANCELLED:
            return RunResult(status=state, result=None, error=None)
        return state if isinstance(state, Status) else await state.outcome(deadline)

    async def _refresh(self, deadline: float = math.inf) -> OccurrenceRun | Status:
        if self._state is not Status.QUEUED:
            return self._state
        # The job is read first, so that a job which has fired is sure to show its occurrence.
        job = await self._api.job(self.id, deadline)
        if occurrences := await self._api.occurrences_of(self.id, deadline):
            self._state = OccurrenceRun(self._api, occurrences[0].id)
        elif self._may_have_fired(job):
            raise NotFoundError(f"The run {self.id} has been deleted.")
        elif not job:
            self._state = Status.CANCELLED
        return self._state

    def _may_have_fired(self, job: JobRow | None) -> bool:
        if job and is_marked_fired(job):
            return True
        # Before its time, a job that is missing was cancelled, and Redis lost a missing next run.
        has_no_next_run = not job or (job.is_active and not job.execute_at)
        return has_no_next_run and datetime.now(UTC) >= self._due_at


def _log_line(row: LogRow) -> LogLine:
    return LogLine(
        timestamp=parse_time(row.timestamp) or NO_TIME,
        level=row.level or "",
        message=row.message or "",
        category=row.category or "",
        data=row.data,
    )
