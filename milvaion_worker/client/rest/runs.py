"""Follows one run on the server."""

import math
from datetime import UTC, datetime

from milvaion_worker.client.records import ENDED, LogLine, RunResult, StoredResult, newest_progress
from milvaion_worker.client.rest.api import Api
from milvaion_worker.client.rest.definitions import is_marked_fired
from milvaion_worker.client.rest.duplicates import may_be_duplicate, original_details, outcome_for
from milvaion_worker.client.rest.shapes import NO_TIME, JobRow, LogRow, OccurrenceRow
from milvaion_worker.errors import NotFoundError, RefusedError
from milvaion_worker.protocol.outcomes import Status
from milvaion_worker.protocol.progress import Progress
from milvaion_worker.protocol.text import parse_time


class OccurrenceRun:
    def __init__(self, api: Api, occurrence_id: str) -> None:
        self.id = occurrence_id
        self._api = api
        self._followed_id = occurrence_id
        """The original's id, once this run is known to be a duplicate."""

    async def status(self, deadline: float = math.inf) -> Status:
        # The list lacks the row if it was deleted, but also if the server ignored our filter.
        row = await self._api.occurrence_row(self._followed_id, deadline)
        if row is None or may_be_duplicate(row):
            row = await self._details(deadline)
        return row.status

    async def logs(self) -> list[LogLine]:
        if not (row := await self._api.occurrence(self.id)):
            raise NotFoundError(f"The run {self.id} has been deleted.")
        return _log_of(row)

    async def progress(self) -> Progress | None:
        return newest_progress(_log_of(await self._details()))

    async def cancel(self) -> bool:
        try:
            await self._api.cancel(self._followed_id)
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
            # The run has started since the refusal, or has turned out to repeat a running one.
            await self._api.cancel(self._followed_id)
        return True

    async def outcome(self, deadline: float) -> StoredResult | Status:
        if (status := await self.status(deadline)) not in ENDED:
            return status
        row = await self._details(deadline)
        return outcome_for(self.id, row.id, row.outcome()) if row.status in ENDED else row.status

    async def _details(self, deadline: float = math.inf) -> OccurrenceRow:
        row = await original_details(self._api, self._followed_id, deadline)
        self._followed_id = row.id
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

    async def progress(self) -> Progress | None:
        state = await self._refresh()
        return None if isinstance(state, Status) else await state.progress()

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


def _log_of(run: OccurrenceRow) -> list[LogLine]:
    distinct = {row.id or id(row): row for row in run.logs or ()}.values()
    return sorted(map(_log_line, distinct), key=lambda line: line.timestamp)


def _log_line(row: LogRow) -> LogLine:
    return LogLine(
        timestamp=parse_time(row.timestamp) or NO_TIME,
        level=row.level or "",
        message=row.message or "",
        category=row.category or "",
        data=row.data,
    )
