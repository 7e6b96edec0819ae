"""Follows many runs by reading pages of the occurrence list, where a request shows up to 200."""

import itertools
import math
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from datetime import datetime, timedelta

from msgspec.structs import replace

from milvaion_worker.client.concurrency import for_each
from milvaion_worker.client.records import ENDED, RunResult, StoredResult
from milvaion_worker.client.rest.api import Api, may_be_failed_by_restart
from milvaion_worker.client.rest.duplicates import may_be_duplicate, original_details, outcome_for
from milvaion_worker.client.rest.lists import Criterion, Operator
from milvaion_worker.client.rest.shapes import NO_TIME, OccurrenceRow
from milvaion_worker.errors import NotFoundError, RefusedError
from milvaion_worker.protocol.outcomes import Status
from milvaion_worker.protocol.text import parse_time

_SHORTEST_POLL = 1.0
"""The seconds for which a look may start requests, however near its deadline is."""
_LOST_DIGIT = timedelta(microseconds=1)
"""The server's times can have one digit more than Python's."""


class RunTracker:
    """A run that has ended is not looked up again, and its result is fetched once."""

    def __init__(self, api: Api, run_ids: list[str], *, blocks: bool) -> None:
        self._api = api
        self._given_ids = run_ids
        self._originals: dict[str, str] = {}
        """The id of each known duplicate, with that of the run that it repeats."""
        self._blocks = blocks
        self._rows: dict[str, OccurrenceRow] = {}
        self._created: dict[str, datetime] = {}
        self._results: dict[str, StoredResult] = {}

    @property
    def _ids(self) -> list[str]:
        """The runs to follow. A duplicate's original takes its place."""
        return list(map(self._followed_id, self._given_ids))

    def counts(self, run_ids: Iterable[str] | None = None) -> Counter[Status]:
        """As last seen."""
        return Counter(map(self._status, self._ids if run_ids is None else run_ids))

    def unfinished(self) -> list[str]:
        return [i for i in self._ids if i not in self._results and self._status(i) not in ENDED]

    async def refresh(self, deadline: float = math.inf) -> None:
        unread = set(self.unfinished())
        unclear = await self._read_pages(unread, deadline)
        await self._fetch_all(sorted(unread | unclear), deadline)

    async def results(self, deadline: float) -> list[StoredResult] | None:
        """`None` while a run is unfinished, or if the deadline came before the last result."""
        deadline = max(deadline, time.monotonic() + _SHORTEST_POLL)
        await self.refresh(deadline)
        ended = [i for i in self._ids if i not in self._results and self._status(i) in ENDED]
        await self._fetch_all(ended, deadline)
        ids = self._ids
        if not self._results.keys() >= set(ids):
            return None
        pairs = zip(self._given_ids, ids, strict=True)
        return [outcome_for(given, found, self._results[found]) for given, found in pairs]

    async def cancel(self) -> None:
        """Cancel runs until none is running. Each makes room for a queued one to start."""

        async def cancel(run_id: str) -> None:
            await self._api.cancel(run_id)
            self._rows[run_id] = replace(self._rows[run_id], status=Status.CANCELLED)

        async def try_to_cancel(run_id: str) -> None:
            tried.add(run_id)
            with suppress(RefusedError):  # The next refresh shows what the run has become.
                await cancel(run_id)

        tried: set[str] = set()
        await self.refresh()
        # The oldest queued runs may have started by now. The first refusal shows where that ends.
        with suppress(RefusedError):
            await self._for_each(dict.fromkeys(self._with_status(Status.QUEUED)), cancel)
        while True:
            await self._for_each(set(self._with_status(Status.RUNNING)) - tried, try_to_cancel)
            await self.refresh()
            if tried.issuperset(self._with_status(Status.RUNNING)):
                return

    async def _read_pages(self, unread: set[str], deadline: float) -> set[str]:
        """Remove from `unread` the runs that pages show. Returns those that need their details.

        The list is read from the time of the newest unread run. If a page ends among the runs of
        other callers, the next starts afresh to skip those. A request that shows no unread run is a
        miss, and after a few misses it is cheaper to ask for each run.
        """
        unclear: set[str] = set()
        misses_left = 2 + len(unread) // 20

        def should_go_on() -> bool:
            return bool(unread) and misses_left > 0 and time.monotonic() < deadline

        while should_go_on():
            newest = max(unread)
            if newest not in self._rows:  # Only the server knows its definition and its time.
                await self._fetch(newest, deadline)
                unread.remove(newest)
                if newest not in self._rows or not unread:
                    misses_left -= 1
                    continue
            start, *end = self._time_range(unread | {newest})
            definition = Criterion("job_id", self._rows[newest].job_id)
            pages = self._api.occurrence_pages(definition, start, *end, deadline=deadline)
            ignores_start = False
            while should_go_on() and pages.has_next:
                page = await pages.next()
                ours = [row for row in page if row.id in unread]
                unread -= {row.id for row in ours}
                unclear |= {row.id for row in ours if not self._accept(row)}
                misses_left -= not ours
                ignores_start |= not all(map(start.fits, page))
                if not (ignores_start or newest in unread or ours[-1:] == page[-1:]):
                    break
            if newest in unread:  # It may have been deleted.
                unread.remove(newest)
                unclear.add(newest)
        return unclear

    def _time_range(self, run_ids: set[str]) -> list[Criterion]:
        """The latest time comes first. All are the server's own, so our clock does not matter."""
        times = [self._created[run_id] for run_id in run_ids if run_id in self._created]
        criteria = [Criterion("created_at", max(times) + _LOST_DIGIT, Operator.UNTIL)]
        if len(times) == len(run_ids):
            criteria.append(Criterion("created_at", min(times), Operator.SINCE))
        return criteria

    def _accept(self, row: OccurrenceRow) -> bool:
        """Remember a row of the list. `False` if only the run's details can tell its status."""
        if may_be_duplicate(row):
            return False
        if not may_be_failed_by_restart(row):
            self._remember(row)
            return True
        # If the details have shown this very ending to be a restart's, the run is still unknown.
        known = self._rows.get(row.id)
        if known is None or known.status is not Status.UNKNOWN:
            return False
        return parse_time(known.end_time) == parse_time(row.end_time)

    def _remember(self, row: OccurrenceRow) -> None:
        self._created[row.id] = parse_time(row.created_at) or NO_TIME
        self._rows[row.id] = replace(row, logs=None)  # The logs hold a copy of the job's data.

    async def _fetch_all(self, run_ids: list[str], deadline: float) -> None:
        in_time = itertools.takewhile(lambda _: time.monotonic() < deadline, run_ids)
        await self._for_each(in_time, lambda run_id: self._fetch(run_id, deadline))

    async def _fetch(self, run_id: str, deadline: float) -> None:
        try:
            row = await original_details(self._api, run_id, deadline)
        except NotFoundError as error:  # Raising would cost the caller all other results.
            self._results[run_id] = RunResult(status=Status.UNKNOWN, result=None, error=str(error))
            return
        self._remember(row)
        if row.status in ENDED:
            self._results[row.id] = row.outcome()
        if row.id != run_id:
            self._originals[run_id] = row.id
            self._originals.pop(row.id, None)  # A duplicate that was delivered again may have run.

    def _followed_id(self, run_id: str) -> str:
        while original_id := self._originals.get(run_id):
            run_id = original_id
        return run_id

    async def _for_each(
        self, run_ids: Iterable[str], call: Callable[[str], Awaitable[None]]
    ) -> None:
        await for_each(run_ids, call, blocks=self._blocks)

    def _status(self, run_id: str) -> Status:
        seen = self._results.get(run_id) or self._rows.get(run_id)
        return seen.status if seen else Status.QUEUED

    def _with_status(self, status: Status) -> list[str]:
        return [run_id for run_id in self._ids if self._status(run_id) is status]
