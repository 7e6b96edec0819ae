"""The ways in which one attempt at a job can end."""

import re
from enum import IntEnum
from typing import ClassVar, Literal

from msgspec import Struct

from milvaion_worker.protocol.limits import LONGEST_NAME
from milvaion_worker.protocol.text import Moment, clean, shorten

OutcomeName = Literal[
    "completed",
    "failed",
    "retry_after",
    "deferred",
    "timed_out",
    "cancelled",
    "interrupted",
    "expired",
    "duplicate",
]

_DUPLICATE_OF = re.compile(r"Duplicate of run ([0-9A-Fa-f-]{36}),")


class Status(IntEnum):
    """An occurrence's status in Milvaion. A worker sends only `RUNNING` to `TIMED_OUT`."""

    QUEUED = 0
    RUNNING = 1
    COMPLETED = 2
    FAILED = 3
    CANCELLED = 4
    TIMED_OUT = 5
    UNKNOWN = 6
    SKIPPED = 7


class Completed(Struct, frozen=True, tag=True):
    name: ClassVar[OutcomeName] = "completed"
    result: str | None
    is_json: bool = False


class Raised(Struct, frozen=True):
    """An exception that a job's own code raised."""

    type_name: str
    message: str
    location: str
    traceback: str
    cause: str | None

    @property
    def headline(self) -> str:
        return f"{self.type_name}: {self.message}" if self.message else self.type_name


class Failed(Struct, frozen=True, tag=True):
    name: ClassVar[OutcomeName] = "failed"
    error: str
    permanent: bool = False
    raised: Raised | None = None
    crashed: bool = False
    """The job's process died, or took its worker with it."""
    not_in_retry_on: str | None = None
    """The class of an exception that rules out a retry. Only the job's process can tell."""

    @property
    def summary(self) -> str:
        """One line for the console. An exception's message is left out: it may quote job data."""
        if self.raised:
            return f"{self.raised.type_name} at {self.raised.location}"
        return self.error.partition("\n")[0]


class RetryRequested(Struct, frozen=True, tag=True):
    name: ClassVar[OutcomeName] = "retry_after"
    at: Moment
    error: str


class Deferred(Struct, frozen=True, tag=True):
    name: ClassVar[OutcomeName] = "deferred"
    delay: float


class TimedOut(Struct, frozen=True, tag=True):
    name: ClassVar[OutcomeName] = "timed_out"
    error: str
    has_killed_neighbours: bool = False


class Cancelled(Struct, frozen=True, tag=True):
    name: ClassVar[OutcomeName] = "cancelled"
    detail: str = ""


class Expired(Struct, frozen=True, tag=True):
    name: ClassVar[OutcomeName] = "expired"
    reason: str


class Duplicate(Struct, frozen=True, tag=True):
    """Another run of the job has the same idempotency key, so this one does not run."""

    name: ClassVar[OutcomeName] = "duplicate"
    original_id: str

    @property
    def reason(self) -> str:
        """Clients of every release read the id from this text."""
        return f"Duplicate of run {self.original_id}, which has the same idempotency key."


class Interrupted(Struct, frozen=True, tag=True):
    """The job was stopped before it ended, through no fault of its own."""

    name: ClassVar[OutcomeName] = "interrupted"
    detail: str = ""
    """What it took to stop the job, if asking was not enough."""
    cause: str = "The worker is shutting down"
    has_killed_neighbours: bool = False
    """The job would not stop, so its shared process was killed with all the jobs in it."""
    concurrency: int | None = None
    """Set if a neighbour may be to blame: the most jobs that its next process may have."""


HandlerOutcome = Completed | Failed | RetryRequested | Deferred | Interrupted
"""What running a handler yields. Only the worker knows why it interrupted one."""

Outcome = HandlerOutcome | TimedOut | Cancelled | Expired | Duplicate


def original_named_in(status: Status, exception: str | None) -> str | None:
    """The id of the run that a final status says it repeats.

    No job can write the text of a Cancelled, and Milvaion's own begins with who cancelled.
    """
    found = _DUPLICATE_OF.match(exception or "") if status is Status.CANCELLED else None
    return found[1].lower() if found else None


def timed_out(timeout: float, duration: float, stop: Interrupted) -> TimedOut:
    figures = f"{timeout:.10g} seconds ({duration * 1000:.0f}ms elapsed)"
    error = f"Job execution exceeded maximum timeout of {figures}\n{stop.detail}"
    return TimedOut(error.rstrip(), stop.has_killed_neighbours)


def expired(seconds_late: float) -> Expired:
    lateness = f" It was {seconds_late:,.0f} s past its expiry." if seconds_late >= 1 else ""
    return Expired(f"The run expired before it could start.{lateness}")


def lost_place(detail: str) -> Interrupted:
    return Interrupted(detail, "The worker could not renew the job's place in its limit with Redis")


def unfit_data(problem: Exception) -> Failed:
    return Failed(shorten(clean(f"The job data does not fit: {problem}"), 2000), permanent=True)


def crashed_too_often(name: str, crashes: int) -> Failed:
    return Failed(
        f"{name} took its worker down: the worker died {crashes} times while running it, the last "
        "time with no other job running, so it will not run again (max_crashes). The usual cause "
        "is running out of memory.",
        permanent=True,
        crashed=True,
    )


def internal_error(error: Exception) -> Failed:
    """Permanent, since the job may have done its work and a retry would meet the same error."""
    return Failed(
        f"The worker met an internal error ({type(error).__name__}) while it handled this job. "
        "The traceback is in the worker's console.",
        permanent=True,
    )


def unknown_job(name: str) -> Failed:
    return Failed(
        f"No IJob implementation registered for type: {name[:LONGEST_NAME]}", permanent=True
    )
