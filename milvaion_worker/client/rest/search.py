"""Finds the newest runs of a job or a worker, although Milvaion filters runs by neither.

The newest pages of the history usually hold the answer. Where they do not, the job's definitions
lead to its runs however old those are. Ids begin with their time, so they give the order.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from msgspec import UNSET

from milvaion_worker.client.backend import RunHandle
from milvaion_worker.client.concurrency import MOST_IN_FLIGHT, for_each
from milvaion_worker.client.rest.api import Api, may_be_failed_by_restart
from milvaion_worker.client.rest.definitions import (
    KEPT_CHARACTERS,
    is_delayed_dispatch,
    is_marked_fired,
    manager_of,
)
from milvaion_worker.client.rest.lists import PAGE_ROWS, Criterion
from milvaion_worker.client.rest.runs import DelayedRun, OccurrenceRun
from milvaion_worker.client.rest.shapes import JobRow, OccurrenceRow
from milvaion_worker.protocol.outcomes import Status

_MOST_PAGES = 25
"""Of one list of runs."""
_MOST_DEFINITIONS = 2000
_EXTRA_LOOKUPS = 200
"""How many more definitions than `limit` are looked into."""


@dataclass(frozen=True)
class RunQuery:
    job_name: str | None
    worker_id: str | None
    status: Status | None
    limit: int

    def fits_name(self, job_name: str | None) -> bool:
        return self.job_name is None or self.job_name.lower() == (job_name or "").lower()


class FoundRun(NamedTuple):
    handle: RunHandle
    job_name: str


class _FilterIgnored(Exception):
    """The server has listed the runs of other definitions."""


class RunSearch:
    def __init__(self, api: Api, query: RunQuery, *, blocks: bool) -> None:
        self._api = api
        self._query = query
        self._blocks = blocks
        self._definitions: dict[str, JobRow] = {}
        """Newest first."""
        self._workers: dict[str, str | None] = {}
        """Of each definition."""
        self._matches: dict[str, OccurrenceRow] = {}
        self._checked: set[str] = set()
        self._fired: set[str | None] = set()

    async def run(self) -> list[FoundRun]:
        """Newest first."""
        await self._read_definitions()
        # The history gets as many requests as the definitions would take.
        pages = max(len(self._definitions), math.ceil(self._query.limit / PAGE_ROWS))
        if not await self._scan(min(pages, _MOST_PAGES)):
            definitions = self._capped(
                sorted(self._definitions.values(), key=_recurring_then_fired)
            )
            try:
                await for_each(definitions, self._scan_runs_of, blocks=self._blocks)
            except _FilterIgnored:
                await self._scan(_MOST_PAGES)
        found = dict(self._started_runs())
        if self._query.status in (None, Status.QUEUED):
            await self._add_waiting_runs(found)
        return [found[key] for key in sorted(found, reverse=True)[: self._query.limit]]

    async def _read_definitions(self) -> None:
        name, worker_id = self._query.job_name or "", self._query.worker_id
        rows = await self._api.jobs_mentioning(name, _MOST_DEFINITIONS)
        if len(rows) == _MOST_DEFINITIONS:  # Delayed dispatches have crowded the older ones out.
            for purpose in ("dispatch", "schedule"):
                text = f"{worker_id or ''}/{purpose}/{name[:KEPT_CHARACTERS]}"
                rows += await self._api.jobs_mentioning(text, _MOST_DEFINITIONS)
        for row in sorted(rows, key=lambda row: row.id, reverse=True):
            if manager := manager_of(row):
                self._workers[row.id] = manager
            is_anothers = worker_id and manager and manager != worker_id
            if self._query.fits_name(row.job_type) and not is_anothers:
                self._definitions[row.id] = row

    async def _scan_runs_of(self, definition: JobRow) -> None:
        if await self._is_of_worker(definition.id):
            await self._scan(_MOST_PAGES, Criterion("job_id", definition.id))

    async def _scan(self, most_pages: int, *criteria: Criterion) -> bool:
        """Collect matches. `False` if the pages ran out before the limit or the list's end."""
        status = self._query.status
        if status is None:
            return await self._scan_list(most_pages, criteria)
        # A run that a restart has marked is stored as failed.
        stored = (status, Status.FAILED) if status is Status.UNKNOWN else (status,)
        done = [await self._scan_list(most_pages, criteria, Criterion("status", s)) for s in stored]
        return all(done)

    async def _scan_list(
        self, most_pages: int, required: tuple[Criterion, ...], *helpful: Criterion
    ) -> bool:
        pages, missing = self._api.occurrence_pages(*required, *helpful), self._query.limit
        for _ in range(most_pages):
            rows = await pages.next()
            if not all(criterion.fits(row) for row in rows for criterion in required):
                raise _FilterIgnored
            self._fired.update(row.job_id for row in rows)
            rows = [row for row in rows if await self._is_of_job_and_worker(row)]
            while rows and missing > 0:  # In steps, since a row can cost a request.
                step = max(missing, MOST_IN_FLIGHT)
                missing -= await self._keep_those_with_status(rows[:step], in_parallel=not required)
                del rows[:step]
            if missing <= 0 or not pages.has_next:
                return True
        return False

    async def _keep_those_with_status(self, rows: list[OccurrenceRow], *, in_parallel: bool) -> int:
        wanted = self._query.status

        async def check(row: OccurrenceRow) -> None:
            if (details := await self._api.occurrence(row.id)) and details.status is wanted:
                self._matches[row.id] = row
            self._checked.add(row.id)

        unclear = []
        for row in rows:
            if wanted in (Status.FAILED, Status.UNKNOWN) and may_be_failed_by_restart(row):
                if row.id not in self._checked:
                    unclear.append(row)
            elif wanted in (None, row.status):
                self._matches[row.id] = row
        if in_parallel:
            await for_each(unclear, check, blocks=self._blocks)
        else:  # The definitions are already being read several at once.
            for row in unclear:
                await check(row)
        return sum(row.id in self._matches for row in rows)

    async def _is_of_job_and_worker(self, row: OccurrenceRow) -> bool:
        if not self._query.fits_name(row.job_name):
            return False
        if row.worker_id:
            return self._query.worker_id in (None, row.worker_id)
        # A triggered run has no worker until it starts.
        return await self._is_of_worker(row.job_id or "")

    async def _is_of_worker(self, job_id: str) -> bool:
        if self._query.worker_id is None:
            return True
        if job_id not in self._workers:
            job = await self._api.job(job_id)
            self._workers[job_id] = job.worker_id if job else None
        return self._workers[job_id] == self._query.worker_id

    def _started_runs(self) -> Iterator[tuple[str, FoundRun]]:
        """By occurrence id. A delayed run keeps the id that its dispatch returned."""
        delayed = {row.id for row in self._definitions.values() if is_delayed_dispatch(row)}
        for occurrence_id, row in sorted(self._matches.items()):
            occurrence = OccurrenceRun(self._api, occurrence_id)
            handle: RunHandle = occurrence
            if row.job_id in delayed:
                delayed.remove(row.job_id)  # A repeat goes by its own id.
                handle = DelayedRun(self._api, row.job_id, None, occurrence)
            yield occurrence_id, FoundRun(handle, row.job_name or "")

    async def _add_waiting_runs(self, found: dict[str, FoundRun]) -> None:
        """A delayed run has no occurrence until it is due."""
        limit = self._query.limit
        oldest_shown = sorted(found)[-limit] if len(found) >= limit else ""

        async def add(row: JobRow) -> None:
            run = DelayedRun(self._api, row.id, None)
            # An older server does not mark a one-off that has fired.
            if row.completed_at is not UNSET or await run.is_waiting():
                found[row.id] = FoundRun(run, row.job_type or "")

        candidates = [
            row
            for row in self._definitions.values()
            if is_delayed_dispatch(row) and not is_marked_fired(row)
            if row.id not in self._fired and row.id > oldest_shown
        ]
        await for_each(self._capped(candidates), add, blocks=self._blocks)

    def _capped(self, definitions: list[JobRow]) -> list[JobRow]:
        return definitions[: self._query.limit + _EXTRA_LOOKUPS]


def _recurring_then_fired(definition: JobRow) -> tuple[bool, bool]:
    return not definition.cron_expression, definition.completed_at is None
