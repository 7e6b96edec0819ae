"""Filters, sorts and pages records as the API's lists do."""

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Annotated, Any, TypeVar

from msgspec import Meta, Struct, convert, field

from milvaion_worker.local_scheduler.columns import Columns
from milvaion_worker.local_scheduler.records import AwareTime

T = TypeVar("T")

_Positive = Annotated[int, Meta(ge=1, le=2**31 - 1)]
_STARTS_WITH, _EQUALS, _DESCENDING = 3, 5, 1
_EQUALITY: dict[int, Callable[[Any, Any], bool]] = {_EQUALS: operator.eq, 6: operator.ne}
_OPERATORS: dict[Any, dict[int, Callable[[Any, Any], bool]]] = {
    str: {1: operator.contains, _STARTS_WITH: str.startswith, **_EQUALITY},
    int: _EQUALITY,
    bool: _EQUALITY,
    AwareTime: {7: operator.gt, 8: operator.ge, 9: operator.lt, 10: operator.le},
}


class _Criterion(Struct, rename="camel"):
    filter_by: str
    value: Any
    type: int


class _Filtering(Struct):
    criterias: Annotated[list[_Criterion], Meta(max_length=100)] = []


class _Sorting(Struct, rename="camel"):
    sort_by: str = ""
    type: int = 0


class ListRequest(Struct, rename="camel"):
    page_number: _Positive | None = None
    row_count: _Positive | None = None
    cursor: str | None = None
    sorting: _Sorting = field(default_factory=_Sorting)
    filtering: _Filtering = field(default_factory=_Filtering)

    def wanted(self, spelling: str, *, starting: bool = False) -> str | None:
        """The text that a field must equal or start with, by which the caller can spare a scan."""
        kind = _STARTS_WITH if starting else _EQUALS
        for criterion in self.filtering.criterias:
            if criterion.filter_by.lower() == spelling.lower() and criterion.type == kind:
                return convert(criterion.value, str).strip()
        return None

    def page(self, records: Iterable[object], columns: Columns) -> dict[str, Any]:
        found = list(self._matching(records, columns))
        if name := columns.find(self.sorting.sort_by):
            found.sort(key=lambda record: (getattr(record, name) is None, getattr(record, name)))
            if self.sorting.type == _DESCENDING:
                found.reverse()
        size = self.row_count if self.page_number and self.row_count else len(found) or 1
        number = self.page_number or 1
        return {
            "data": list(map(columns.row, found[(number - 1) * size : number * size])),
            "currentPageNumber": number,
            "totalPageCount": math.ceil(len(found) / size),
            "totalDataCount": len(found),
        }

    def after_cursor(self, newest_first: Iterable[Any], columns: Columns) -> dict[str, Any]:
        if cursor := self.cursor:
            newest_first = itertools.dropwhile(lambda record: record.id >= cursor, newest_first)
        matching = self._matching(newest_first, columns)
        found = list(itertools.islice(matching, self.row_count))
        has_next_page = next(matching, None) is not None
        return {
            "data": list(map(columns.row, found)),
            "hasNextPage": has_next_page,
            "nextCursor": found[-1].id if has_next_page else None,
        }

    def _matching(self, records: Iterable[T], columns: Columns) -> Iterator[T]:
        """As in Milvaion, a criterion with an unknown field or an unfit operator is dropped."""
        matching = iter(records)
        for criterion in self.filtering.criterias:
            name = columns.find(criterion.filter_by)
            if name and (test := _test_of(name, columns.types[name], criterion)):
                matching = filter(test, matching)
        return matching


def _test_of(name: str, kind: Any, criterion: _Criterion) -> Callable[[object], bool] | None:
    if not (compare := _OPERATORS.get(kind, {}).get(criterion.type)):
        return None
    value: Any = convert(criterion.value, kind)
    value = value.strip() if kind is str else value
    return lambda record: (found := getattr(record, name)) is not None and compare(found, value)
