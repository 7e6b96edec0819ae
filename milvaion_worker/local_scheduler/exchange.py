"""A request to the embedded scheduler's API, and the parts of its reply."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar
from urllib.parse import parse_qsl

import msgspec

from milvaion_worker.local_scheduler.columns import Columns
from milvaion_worker.local_scheduler.embedded import EmbeddedScheduler

T = TypeVar("T")
Fields = dict[str, Any]


class Request(NamedTuple):
    method: str
    target: str
    """The path and the query."""
    body: bytes = b""
    sent_by: str | None = None
    """The id of the run whose job sends it."""

    def query(self, name: str) -> str:
        return dict(parse_qsl(self.target.partition("?")[2])).get(name, "")

    def read(self, shape: type[T]) -> T:
        return msgspec.json.decode(self.body, type=shape)


class Reply(NamedTuple):
    status: int
    body: bytes


Route = Callable[[EmbeddedScheduler, Request], Fields]


class Refused(Exception):
    """The client recognises some of these by Milvaion's wording."""


def details_of(record: object, shown: Columns) -> Fields:
    """Milvaion answers for a missing record with a success that has no data."""
    return {"data": None if record is None else shown.row(record)}
