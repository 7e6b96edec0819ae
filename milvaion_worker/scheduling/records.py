"""What a scheduler tells about runs."""

import json
import re
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from milvaion_worker.protocol.outcomes import Status

_NO_RESULT = re.compile(r"Job [^:]+ completed successfully")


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


def run_result(status: Status, result: str | None, error: str | None) -> RunResult:
    returned = status is Status.COMPLETED and not _NO_RESULT.fullmatch(result or "")
    return RunResult(
        status=status, result=decode(result) if returned else None, error=error or None
    )


def decode(text: str | None) -> Any:
    try:
        # A job that returned the text "NaN" returned text.
        return text and json.loads(text, parse_constant=str)
    except (ValueError, RecursionError):
        return text
