"""What a job raises to steer its outcome, and what the SDK raises at its users."""

import math
from datetime import UTC, datetime, timedelta
from typing import Any, Literal, Self

AbortReason = Literal["timeout", "cancelled", "shutdown"]

_EARLIEST, _LATEST = datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)
_MOST_SECONDS = (_LATEST - _EARLIEST).total_seconds()


class ConfigurationError(ValueError):
    """An option, a job's definition or the broker's set-up must change before the worker runs."""


class JobAborted(BaseException):
    """Raised inside a job that has to stop, so that its `finally` blocks run.

    It is no `Exception`, so `except Exception` does not swallow it.
    """

    def __init__(self, reason: AbortReason) -> None:
        super().__init__(reason)
        self.reason = reason


class PermanentJobError(Exception):
    """Fail the job and dead-letter it now, because no retry could succeed."""


class RetryAfter(Exception):
    """Fail a workflow step and ask Milvaion to dispatch it again at `when`.

    Milvaion reruns only workflow steps. A standalone job raises `Defer` instead.
    """

    def __init__(self, when: datetime | timedelta | float, message: str = "") -> None:
        self.retry_at = _moment(when)
        self.message = message
        super().__init__(self.retry_at, message)

    def __str__(self) -> str:
        return str(self.message)


class Defer(Exception):
    """Run the job again after a delay or at an aware datetime, without spending a retry.

    The longest wait is 68 years, and a longer one is cut to that.
    """

    def __init__(self, when: datetime | timedelta | float) -> None:
        self.run_at = _moment(when)
        super().__init__(self.run_at)


def _moment(when: datetime | timedelta | float) -> datetime:
    now = datetime.now(UTC)
    match when:
        case datetime() if when.utcoffset() is None:
            raise ValueError(
                "The datetime has no time zone. Pass an aware one, such as "
                "datetime.now(UTC) + timedelta(hours=1), or a timedelta."
            )
        case datetime():
            return min(max(when, _EARLIEST), _LATEST).astimezone(UTC)
        case timedelta():
            return now + min(max(when, _EARLIEST - now), _LATEST - now)
        case int() | float() if -math.inf < when < math.inf:
            return _moment(timedelta(seconds=min(max(when, -_MOST_SECONDS), _MOST_SECONDS)))
    raise TypeError("Pass an aware datetime, a timedelta or a finite number of seconds.")


class ClientError(Exception):
    """A call to the scheduler failed. The text holds the server's message, and no credential."""


class InvalidRequestError(ClientError, ConfigurationError):
    """The call itself is wrong, as with an unknown job or data that cannot be sent."""


class AuthenticationError(ClientError):
    """The key or the password is missing, wrong or no longer valid."""


class PermissionDeniedError(ClientError):
    """The key or the user may not do this."""


class RefusedError(ClientError):
    """The server understood the request and turned it down."""


class NotFoundError(RefusedError):
    """There is no such run or dead job."""


class UnavailableError(ClientError):
    """The server cannot be reached, or failed. It is safe to make the call again."""


class OutcomeUnknownError(ClientError):
    """A dispatch or a trigger got no clear answer. Only an idempotency key makes a resend safe."""


class BatchDispatchError(ClientError):
    """`dispatch_many` stopped early. Each dict is keyed by the item's index.

    A run holds its client's connections and credentials, so runs are left out of a pickle.
    After unpickling, `sent` holds their ids, which `get_batch` takes, and `batch` is `None`.
    """

    sent: dict[int, Any]
    """The run of each item that was sent."""
    batch: Any
    """Those runs as a `Batch` or an `AsyncBatch`, to wait for or to cancel."""
    unsent: dict[int, Any]
    """The items that will not run. It is safe to dispatch them again."""
    unknown: dict[int, Any]
    """The items that got no clear answer. Sending one again may run it twice."""

    def __reduce__(self) -> tuple[Any, ...]:
        state = dict(vars(self))
        if state.get("batch") is not None:
            state |= {"sent": {index: run.id for index, run in self.sent.items()}, "batch": None}
        return type(self), self.args, state

    def __copy__(self) -> Self:
        """A copy stays in this process, so it keeps the runs that `__reduce__` leaves out."""
        copy = type(self)(*self.args)
        vars(copy).update(vars(self))
        return copy


class UnexpectedReplyError(ClientError):
    """What answered is not Milvaion's API, or a result does not have its declared type."""
