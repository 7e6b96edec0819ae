"""Reads the API's lists. The server may silently ignore a criterion, so each row is rechecked."""

import itertools
import math
from collections.abc import Callable, Sequence
from datetime import datetime
from enum import IntEnum
from typing import Any, NamedTuple, TypeVar

from milvaion_worker.client.rest.replies import Envelope
from milvaion_worker.client.rest.session import Request, Session
from milvaion_worker.client.rest.shapes import (
    NO_TIME,
    FailedRow,
    JobRow,
    OccurrenceRow,
    WorkflowRow,
    WorkflowRunRow,
    shaped,
)
from milvaion_worker.protocol.text import parse_time

Row = TypeVar("Row", JobRow, FailedRow, WorkflowRow, WorkflowRunRow)

PAGE_ROWS = 200
_PAGED = {
    JobRow: ("/jobs", {"sortBy": "Id", "type": 0}),
    FailedRow: ("/jobs/occurrences/failed", {"sortBy": "FailedAt", "type": 1}),
    WorkflowRow: ("/workflows", {"sortBy": "Id", "type": 0}),
    WorkflowRunRow: ("/workflows/runs", {"sortBy": "Id", "type": 1}),
}
"""The path and the order of each list. Definitions come oldest first, and the rest newest first."""


class Operator(IntEnum):
    STARTS_WITH = 3
    EQUALS = 5
    SINCE = 8
    UNTIL = 10


class Criterion(NamedTuple):
    field: str
    """As the row's shape spells it."""
    value: Any
    operator: Operator = Operator.EQUALS

    def fits(self, row: object) -> bool:
        found = getattr(row, self.field)
        match self.operator:
            case Operator.STARTS_WITH:
                return (found or "").startswith(self.value)
            case Operator.EQUALS:
                return bool(found == self.value)
            case Operator.SINCE:
                return bool((parse_time(found) or NO_TIME) >= self.value)
            case Operator.UNTIL:
                return bool((parse_time(found) or NO_TIME) <= self.value)


class OccurrencePages:
    """The list of runs, newest first. The caller rechecks the rows."""

    def __init__(self, session: Session, criteria: Sequence[Criterion], deadline: float) -> None:
        self.has_next = True
        self._send = session.send
        self._body = {"rowCount": PAGE_ROWS, "filtering": _filtering(criteria)}
        self._deadline = deadline

    async def next(self) -> list[OccurrenceRow]:
        request = Request("PATCH", "/jobs/occurrences", self._body, deadline=self._deadline)
        reply = await self._send(request)
        self.has_next = bool(reply.has_next_page and reply.next_cursor)
        self._body = self._body | {"cursor": reply.next_cursor}
        return shaped(reply.data or [], list[OccurrenceRow])


class Lists:
    def __init__(self, session: Session) -> None:
        self._send = session.send

    async def rows(
        self,
        shape: type[Row],
        *criteria: Criterion,
        limit: int | None = None,
        size: int | None = None,
        where: Callable[[Row], bool] = lambda _: True,
        **overrides: Any,
    ) -> list[Row]:
        """`where` is a further condition, which the server cannot test.

        `overrides` are fields of the request.
        """
        rows: dict[str, Row] = {}  # By id, since a new row shifts the pages.
        size = min(size or limit or PAGE_ROWS, PAGE_ROWS)
        for number in itertools.count(1):
            reply = await self._page(shape, criteria, number, size, **overrides)
            page = (shaped(item, shape) for item in reply.data or [])
            rows |= {row.id: row for row in page if _fits(row, criteria) and where(row)}
            # Milvaion answers a request for a page past the end with an error.
            if len(rows) >= (limit or math.inf) or number >= (reply.total_page_count or 0):
                break
        return list(rows.values())[:limit]

    async def first(self, shape: type[Row], criterion: Criterion, deadline: float) -> Row | None:
        """Of the first page alone, so it takes one request even if the criterion is ignored."""
        reply = await self._page(shape, [criterion], 1, 1, deadline)
        return next(
            filter(criterion.fits, (shaped(item, shape) for item in reply.data or [])), None
        )

    async def count(self, shape: type[Row], *criteria: Criterion) -> int:
        reply = await self._page(shape, criteria, 1, PAGE_ROWS)
        if all(_fits(shaped(item, shape), criteria) for item in reply.data or []):
            return reply.total_data_count or 0
        return len(await self.rows(shape, *criteria))  # The server's total ignores a criterion.

    async def _page(
        self,
        shape: type[Row],
        criteria: Sequence[Criterion],
        number: int,
        size: int,
        deadline: float = math.inf,
        **more: Any,
    ) -> Envelope:
        path, order = _PAGED[shape]
        page = {"pageNumber": number, "rowCount": size, "sorting": order} | more
        body = page | {"filtering": _filtering(criteria)}
        return await self._send(Request("PATCH", path, body, deadline=deadline))


def _fits(row: object, criteria: Sequence[Criterion]) -> bool:
    return all(criterion.fits(row) for criterion in criteria)


def _filtering(criteria: Sequence[Criterion]) -> dict[str, Any]:
    return {
        "criterias": [
            {
                "filterBy": field.title().replace("_", ""),
                "value": f"{value:%Y-%m-%dT%H:%M:%S.%f}Z" if isinstance(value, datetime) else value,
                "type": operator,
            }
            for field, value, operator in criteria
        ]
    }
