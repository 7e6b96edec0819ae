"""An occurrence's log entries, and those that every Milvaion SDK writes about an outcome."""

import time
from typing import Any, Literal

from msgspec import Struct, field

from milvaion_worker.protocol.limits import INT32_MAX
from milvaion_worker.protocol.outcomes import (
    Cancelled,
    Deferred,
    Duplicate,
    Expired,
    Failed,
    Interrupted,
    Outcome,
    TimedOut,
)
from milvaion_worker.protocol.policy import DeadLetter, Decision, Finish, Requeue, RunAgain
from milvaion_worker.protocol.text import format_time

Level = Literal["Debug", "Information", "Warning", "Error"]

USER_CATEGORY = "UserCode"


class LogEntry(Struct, frozen=True, tag=True):
    level: Level
    message: str
    category: str = USER_CATEGORY
    data: dict[str, Any] | None = None
    exception_type: str | None = None
    timestamp: float = field(default_factory=time.time)


def redelivery_note() -> LogEntry:
    message = "This message was delivered before, so the job may already have run in part."
    return LogEntry("Warning", message, "Redelivery")


def held_note(limit: str, *, is_redis_away: bool) -> LogEntry:
    until = "Redis can count it again" if is_redis_away else "its turn"
    return LogEntry("Information", f"The job is held by its {limit}, until {until}.", "Limit")


def unchecked_key_note() -> LogEntry:
    message = (
        "The idempotency key could not be checked, because Redis is not answering, or it or "
        "coordination is off. The job runs, and may repeat another run."
    )
    return LogEntry("Warning", message, "Idempotency")


def dropped_note(count: int) -> LogEntry:
    message = f"{count} log entries were dropped, because the job passed a limit on its logs."
    return LogEntry("Warning", message, "Worker", {"DroppedEntries": count})


def outcome_notes(outcome: Outcome, decision: Decision) -> list[LogEntry]:
    notes = (_what_went_wrong(outcome), _what_happens_next(outcome, decision))
    return [note for note in notes if note]


def _what_went_wrong(outcome: Outcome) -> LogEntry | None:
    match outcome:
        case Failed(raised=raised) if raised:
            data = {
                "ExceptionType": raised.type_name,
                "StackTrace": raised.traceback,
                "InnerException": raised.cause,
            }
            # The dashboard shows a line's message, but not its exception type.
            message = f"Job execution failed: {raised.headline}"
            return LogEntry("Error", message, "UserDefined", data, raised.type_name)
        case Failed(error) | TimedOut(error):
            return LogEntry("Error", f"Job execution failed: {error}", "UserDefined")
        case Interrupted(detail) | Cancelled(detail) | Expired(detail) if detail:
            return LogEntry("Warning", detail, "Worker")
    return None


def _what_happens_next(outcome: Outcome, decision: Decision) -> LogEntry | None:
    match decision:
        case Finish() if isinstance(outcome, Duplicate):
            return LogEntry("Information", f"{outcome.reason} It does not run.", "Idempotency")
        case RunAgain(delay) if isinstance(outcome, Deferred):
            data = {"DelaySeconds": delay, "NextRunTime": format_time(time.time() + delay)}
            message = f"Job deferred. Running again in {_seconds(delay)}s..."
            if delay < outcome.delay:
                message += " That is the longest wait."
            return LogEntry("Information", message, "Retry", data)
        case RunAgain(delay, retry_count, max_retries):
            limit = "unlimited" if max_retries == INT32_MAX else max_retries
            return LogEntry(
                "Warning",
                f"Job failed (attempt {retry_count}/{limit}). Retrying in {_seconds(delay)}s...",
                "Retry",
                {
                    "RetryAttempt": retry_count,
                    "MaxRetries": max_retries,
                    "DelaySeconds": delay,
                    "NextRetryTime": format_time(time.time() + delay),
                },
            )
        case Finish(dead_letter=DeadLetter(permanent=True)):
            data = {"FailureType": "Permanent", "FinalStatus": "MovedToDLQ"}
            name = outcome.not_in_retry_on if isinstance(outcome, Failed) else None
            cause = f"{name} is not in retry_on" if name else "Permanent failure"
            return LogEntry("Error", f"{cause}. Moving to the dead letters.", "Retry", data)
        case Finish(dead_letter=DeadLetter(retry_count=retries)):
            data = {"TotalRetries": retries, "FinalStatus": "MovedToDLQ"}
            message = f"Job failed after {retries} retries. Moving to the dead letters."
            return LogEntry("Error", message, "Retry", data)
        case Finish(retry_after=moment) if moment:
            at = format_time(moment)
            message = (
                f"Job asked to be retried at {at}. Milvaion reruns only workflow steps; "
                "a standalone job should raise Defer instead."
            )
            return LogEntry("Warning", message, "Retry", {"RetryAfter": at})
        case Requeue():
            cause = (outcome if isinstance(outcome, Interrupted) else Interrupted()).cause
            return LogEntry("Warning", f"{cause}, so the job goes back to the queue.", "Worker")
    return None


def _seconds(delay: float) -> str:
    return f"{delay:.2f}".rstrip("0").rstrip(".")
