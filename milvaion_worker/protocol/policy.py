"""What becomes of a job after one attempt."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime
from typing import assert_never

from milvaion_worker.protocol.limits import INT32_MAX, WAIT_SECONDS
from milvaion_worker.protocol.outcomes import (
    Cancelled,
    Completed,
    Deferred,
    Duplicate,
    Expired,
    Failed,
    Interrupted,
    Outcome,
    RetryRequested,
    Status,
    TimedOut,
)
from milvaion_worker.protocol.text import format_time

# Far past any cap, and far below the exponent at which a float overflows.
_MOST_DOUBLINGS = 200


@dataclass(frozen=True, slots=True, kw_only=True)
class RetryPolicy:
    max_retries: int = 3
    """`INT32_MAX` stands for no limit, as on the wire."""
    base_delay: float = 5
    backoff: Callable[[int], float] | None = None
    jitter: float = 0
    max_delay: float = 3600
    retry_on_timeout: bool = False

    def delay(self, retry_number: int, roll: Callable[[], float] = random.random) -> float:
        """Seconds to wait before a retry. The first retry is number 1."""
        if self.backoff:
            wanted = self.backoff(retry_number)
        else:
            wanted = math.ldexp(self.base_delay, min(retry_number - 1, _MOST_DOUBLINGS))
        spread = 1 + self.jitter * (2 * roll() - 1)
        # Capped before the jitter too, so that retries at the cap still spread out.
        return min(min(wanted, self.max_delay) * spread, self.max_delay)

    def with_attempts(self, attempts: int | None) -> "RetryPolicy":
        """A dispatch can bring its own number of attempts."""
        return replace(self, max_retries=min(attempts - 1, INT32_MAX)) if attempts else self

    def allows_retry(self, retry_count: int) -> bool:
        return retry_count < self.max_retries or self.max_retries == INT32_MAX


@dataclass(frozen=True, slots=True)
class DeadLetter:
    exception: str
    retry_count: int
    permanent: bool = False
    crashed: bool = False


@dataclass(frozen=True, slots=True)
class Finish:
    """Report a final status."""

    status: Status
    result: str | None = None
    exception: str | None = None
    retry_after: datetime | None = None
    dead_letter: DeadLetter | None = None


@dataclass(frozen=True, slots=True)
class RunAgain:
    """Run the job again later. No status is sent: each Failed counts toward disabling the job."""

    delay: float
    retry_count: int
    max_retries: int


@dataclass(frozen=True, slots=True)
class Requeue:
    """Give the message back as it came."""


Decision = Finish | RunAgain | Requeue


def decide(
    outcome: Outcome, retry_count: int, policy: RetryPolicy, *, signalled: bool = False
) -> Decision:
    """Say what becomes of a job. `signalled` means that the worker was told to shut down."""
    next_count = min(retry_count + 1, INT32_MAX)
    match outcome:
        case Completed(result):
            return Finish(Status.COMPLETED, result=result)
        case Failed(error, permanent=True):
            text = f"[PERMANENT FAILURE] {error}"
            letter = DeadLetter(text, retry_count, permanent=True, crashed=outcome.crashed)
            return Finish(Status.FAILED, exception=error, dead_letter=letter)
        case Failed() if signalled:
            # The shutdown signal may also have hit what the job depends on, so this costs no retry.
            return Requeue()
        case Failed(error, not_in_retry_on=str(name)):
            text = f"{name} is not in retry_on. Original exception: {error}"
            return decide(Failed(text, permanent=True), retry_count, policy)
        case Failed(error) if not policy.allows_retry(retry_count):
            text = f"Max retries ({policy.max_retries}) exceeded. Original exception: {error}"
            letter = DeadLetter(text, policy.max_retries, crashed=outcome.crashed)
            return Finish(Status.FAILED, exception=text, dead_letter=letter)
        case TimedOut(error) if not (policy.retry_on_timeout and policy.allows_retry(retry_count)):
            return Finish(Status.TIMED_OUT, exception=error)
        case Failed() | TimedOut():
            return RunAgain(policy.delay(next_count), next_count, policy.max_retries)
        case Deferred(delay):
            return RunAgain(min(delay, WAIT_SECONDS), retry_count, policy.max_retries)
        case RetryRequested(at, error):
            text = f"[RETRY AFTER {format_time(at)}] {error}"
            return Finish(Status.FAILED, exception=text, retry_after=at)
        case Cancelled():
            # An exception text would replace the scheduler's note of who cancelled.
            return Finish(Status.CANCELLED, result="Job cancelled by user or system")
        case Expired(reason):
            # Nobody has cancelled the run, so the scheduler has no note that this could replace.
            return Finish(Status.CANCELLED, exception=reason)
        case Duplicate():
            # Failed would raise an alert, and Completed would claim work that may yet fail.
            return Finish(Status.CANCELLED, exception=outcome.reason)
        case Interrupted():
            return Requeue()
        case _:
            assert_never(outcome)
