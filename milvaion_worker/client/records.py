"""What a scheduler tells about runs."""

import json
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import msgspec

from milvaion_worker.protocol.incoming import read_data
from milvaion_worker.protocol.outcomes import Status
from milvaion_worker.protocol.outgoing import stock_result
from milvaion_worker.protocol.payload import read_payload

ENDED = (Status.COMPLETED, Status.FAILED, Status.CANCELLED, Status.TIMED_OUT, Status.SKIPPED)
"""The final statuses. `UNKNOWN` is not one, since such a run may only be late."""


@dataclass(frozen=True, kw_only=True)
class RunResult:
    status: Status
    result: Any
    """What a completed job returned: decoded if it is JSON, else the text."""
    error: str | None


@dataclass(frozen=True, kw_only=True)
class LogLine:
    timestamp: datetime
    level: str
    """`Debug`, `Information`, `Warning` or `Error`."""
    message: str
    category: str
    data: dict[str, Any] | None = field(repr=False)


@dataclass(frozen=True, kw_only=True)
class DeadJob:
    """A run that failed for good."""

    id: str
    job_name: str
    occurrence_id: str
    data: Any = field(repr=False)
    error: str
    retry_count: int
    failed_at: datetime
    resolved: bool = False
    raw_data: str | None = field(default=None, repr=False)
    """The JSON text of `data`, in which numbers have all their digits."""


@dataclass(frozen=True, kw_only=True)
class Stats:
    """How many runs have each status, and how many dead jobs are unresolved."""

    queued: int
    running: int
    completed: int
    failed: int
    cancelled: int
    timed_out: int
    dead: int


def run_result(job_name: str, status: Status, result: str | None, error: str | None) -> RunResult:
    returned = status is Status.COMPLETED and result != stock_result(job_name)
    return RunResult(
        status=status, result=decode(result) if returned else None, error=error or None
    )


def decode_data(raw_data: str | None) -> Any:
    try:
        return read_data(read_payload(raw_data).raw_data)
    except ValueError:
        return raw_data


def decode(text: str | None) -> Any:
    try:
        value = text and json.loads(text, parse_constant=str)
    except (ValueError, RecursionError):
        return text
    # "NaN", or a hash such as "12e345", parses as a float but does not round-trip, so it is text.
    is_text = isinstance(value, float) and msgspec.json.encode(value).decode() != text
    return text if is_text else value
