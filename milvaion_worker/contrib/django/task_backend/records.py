"""What a task's job is given, and what it leaves in its result and its log.

Milvaion keeps neither the data nor the attempts of a run, so the log carries the rest of a
`TaskResult`. Later releases read these records.
"""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

import msgspec

from milvaion_worker import LogLine
from milvaion_worker.protocol.text import Moment

T = TypeVar("T")


@dataclass
class TaskCall:
    args: list[Any] = field(default_factory=list)
    kwargs: dict[str, Any] = field(default_factory=dict)
    enqueued_at: Moment | None = None


class Started(msgspec.Struct, tag="task_started"):
    attempt: int
    worker_id: str
    at: Moment
    enqueued_at: Moment | None


class Raised(msgspec.Struct, tag="task_raised"):
    attempt: int
    at: Moment
    exception_class_path: str
    traceback: str


class Returned(msgspec.Struct):
    """The job's result. A bare "12" would be read back as 12, and `None` as a stock text."""

    return_value: Any
    at: Moment
    started: Started
    """Here as well, since the log can reach Milvaion after the result."""


def read_record(value: object, kind: type[T]) -> T | None:
    with suppress(msgspec.ValidationError):
        return msgspec.convert(value, kind)
    return None


def records_in(logs: Iterable[LogLine], kind: type[T]) -> list[T]:
    return [record for line in logs if (record := read_record(line.data, kind))]
