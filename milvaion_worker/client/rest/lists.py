"""Reads the API's lists. The server may silently ignore a criterion, so each row is rechecked."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from milvaion_worker.client.rest.replies import Envelope
from milvaion_worker.client.rest.session import Request, Session
from milvaion_worker.client.rest.shapes import FailedRow, JobRow, OccurrenceRow, shaped

Row = TypeVar("Row", JobRow, FailedRow)

_STARTS_WITH, _EQUALS = 3, 5
_PAGE_ROWS = 200
_PAGED = {
    JobRow: ("/jobs", {"sortBy": "Id", "type": 0}),
    FailedRow: ("/jobs/occurrences/failed", {"sortBy": "FailedAt", "type": 1}),
}
"""The path and the order of each list. Jobs come oldest first, and failed records newest first."""


class Criterion(NamedTuple):
    field: str
    """As the row's shape spells it."""
    value: Any
    is_prefix: bool = False

    def fits(self, row: object) -> bool:
        found = getattr(row, self.field)
        return (found or "").startswith(self.value) if self.is_prefix else found == self.value


class Lists:
    def __init__(self, session: Session) -> None:
        self._send = session.send

    async def rows(
        self,
        shape: type[Row],
        *criteria: Criterion,
        limit: int | None = None,
        where: Callable[[Row], bool] = lambda _: True,
    ) -> list[Row]:
        """`where` is a further condition, which the server cannot test."""
        rows: dict[str, Row] = {}  # By id, since a new row shifts the pages.
        for number in itertools.count(1):
            reply = await self._page(shape, criteria, number, min(limit or _PAGE_ROWS, _PAGE_ROWS))
            page = (shaped(item, shape) for item in reply.data or [])
            rows |= {row.id: row for row in page if _fits(row, criteria) and where(row)}
            # Milvaion answers a request for a page past the end with an error.
            if len(rows) >= (limit or math.inf) or number >= (reply.total_page_count or 0):
                break
        return list(rows.values())[:limit]

    async def count(self, shape: type[Row], *criteria: Criterion) -> int:
        reply = await self._page(shape, criteria, 1, _PAGE_ROWS)
        if all(_fits(shaped(item, shape), criteria) for item in reply.data or []):
            return reply.total_data_count or 0
        return len(await self.rows(shape, *criteria))  # The server's total ignores a criterion.

    async def latest_occurrences(
        self, criterion: Criterion, deadline: float
    ) -> list[OccurrenceRow]:
        body = {"rowCount": _PAGE_ROWS, "filtering": _filtering([criterion])}
        reply = await self._send(Request("PATCH", "/jobs/occurrences", body, deadline=deadline))
        return list(filter(criterion.fits, shaped(reply.data or [], list[OccurrenceRow])))

    async def _page(
        self, shape: type[Row], criteria: Sequence[Criterion], number: int, size: int
    ) -> Envelope:
        path, order = _PAGED[shape]
        page = {"pageNumber": number, "rowCount": size, "sorting": order}
        return await self._send(Request("PATCH", path, page | {"filtering": _filtering(criteria)}))


def _fits(row: object, criteria: Sequence[Criterion]) -> bool:
    return all(criterion.fits(row) for criterion in criteria)


def _filtering(criteria: Sequence[Criterion]) -> dict[str, Any]:
    return {
        "criterias": [
            {
                "filterBy": field.title().replace("_", ""),
                "value": value,
                "type": _STARTS_WITH if is_prefix else _EQUALS,
            }
            for field, value, is_prefix in criteria
        ]
    }
