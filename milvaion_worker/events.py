"""What `@worker.on(...)` can listen for. Listeners run in the worker, one at a time."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from milvaion_worker.protocol.outcomes import OutcomeName, Status

__all__ = [
    "ConnectionLost",
    "ConnectionRestored",
    "Event",
    "JobEvent",
    "JobFailed",
    "JobFinished",
    "JobLogged",
    "JobStarted",
    "WorkerIdle",
    "WorkerStarted",
    "WorkerStopping",
]


@dataclass(frozen=True, kw_only=True)
class Event:
    """Listen for this class to hear every event."""


@dataclass(frozen=True, kw_only=True)
class WorkerStarted(Event):
    """The worker is connected and takes jobs."""

    worker_id: str
    instance_id: str


@dataclass(frozen=True, kw_only=True)
class WorkerIdle(Event):
    """The last running job has ended, and none waits for a slot."""


@dataclass(frozen=True, kw_only=True)
class WorkerStopping(Event):
    """The worker takes no more jobs."""

    reason: str


@dataclass(frozen=True, kw_only=True)
class ConnectionLost(Event):
    service: str
    """`RabbitMQ`, `Kafka` or `Redis`."""
    reason: str


@dataclass(frozen=True, kw_only=True)
class ConnectionRestored(Event):
    service: str


@dataclass(frozen=True, kw_only=True)
class JobEvent(Event):
    """Listen for this class to hear every event about a job."""

    job_name: str
    occurrence_id: str
    retry_count: int


@dataclass(frozen=True, kw_only=True)
class JobStarted(JobEvent):
    """An attempt begins."""


@dataclass(frozen=True, kw_only=True)
class JobLogged(JobEvent):
    """A line was added to the occurrence's log."""

    timestamp: datetime
    level: str
    """`Debug`, `Information`, `Warning` or `Error`."""
    message: str
    category: str
    data: dict[str, Any] | None = field(repr=False)


@dataclass(frozen=True, kw_only=True)
class JobFinished(JobEvent):
    """An attempt has ended, whatever its outcome."""

    outcome: OutcomeName
    """With `duplicate` or `expired`, no `JobStarted` came before it."""
    duration: float
    """In seconds."""
    status: Status
    """The occurrence's status afterwards: `RUNNING` if the job will run again."""
    retry_in: float | None
    """Seconds until the next attempt, after a failure or `Defer`."""
    dropped_logs: int = 0
    """How many of the attempt's log entries were dropped for passing a limit."""


@dataclass(frozen=True, kw_only=True)
class JobFailed(JobEvent):
    """An attempt failed or timed out."""

    error: str = field(repr=False)
    """The error's type and message, then its traceback. It may quote job data."""
    error_type: str | None
    """The class of what the job raised, or `None` for a crash, a kill or a timeout."""
    will_retry: bool


@dataclass(frozen=True, kw_only=True)
class NoteLeft:
    """From an integration's hook to its own listener. It is no `Event`, so apps never hear it."""

    job_name: str
    occurrence_id: str
    retry_count: int
    topic: str
    text: str
