"""What a scheduler tells about runs."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Generic, TypeAlias

from milvaion_worker.jobs.registration.job_ref import Result
from milvaion_worker.protocol.incoming import read_data
from milvaion_worker.protocol.outcomes import Status
from milvaion_worker.protocol.outgoing import stock_result
from milvaion_worker.protocol.payload import read_payload
from milvaion_worker.protocol.progress import Progress, read_progress

ENDED = (Status.COMPLETED, Status.FAILED, Status.CANCELLED, Status.TIMED_OUT, Status.SKIPPED)
"""The final statuses. `UNKNOWN` is not one, since such a run may only be late."""


@dataclass(frozen=True, kw_only=True)
class RunResult(Generic[Result]):
    status: Status
    result: Result
    """What the job returned, if it has completed. Otherwise it is `None`, whatever its type."""
    error: str | None
    duplicate_of: str | None = field(default=None, compare=False)
    """If the run was a duplicate: the id of the run that it repeats, whose outcome this is."""


StoredResult: TypeAlias = RunResult[str | None]
"""Its `result` is still the text that the scheduler keeps."""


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


def stored_result(
    job_name: str, status: Status, result: str | None, error: str | None
) -> StoredResult:
    returned = status is Status.COMPLETED and result != stock_result(job_name)
    return RunResult(status=status, result=result if returned else None, error=error or None)


def newest_progress(lines: Iterable[LogLine]) -> Progress | None:
    """Milvaion keeps no order among the lines of one millisecond, so the furthest of them wins."""
    read = ((line.timestamp, read_progress(line.category, line.data)) for line in lines)
    found = [(timestamp, progress) for timestamp, progress in read if progress]
    return max(found, key=lambda pair: (pair[0], pair[1].done))[1] if found else None


def decode_data(raw_data: str | None) -> Any:
    try:
        return read_data(read_payload(raw_data).raw_data)
    except ValueError:
        return raw_data
