"""From a caller's arguments to a dispatch that is fit to be sent."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, TypeAlias, TypedDict

from milvaion_worker.errors import InvalidRequestError
from milvaion_worker.jobs.data.dispatch_data import dispatch_data, is_object_data
from milvaion_worker.jobs.registration.target import Target
from milvaion_worker.options import Duration, kinds
from milvaion_worker.options.fields import checked_argument
from milvaion_worker.protocol.limits import INT32_MAX
from milvaion_worker.protocol.payload import RunOptions

When: TypeAlias = Duration | datetime

_OR_DATETIME = ", or an aware datetime"
_DELAY = kinds.duration(at_most=364 * 86400, why=" (364 days)")
_ATTEMPTS = kinds.whole_number(1, INT32_MAX).optional()


class RunKeywords(TypedDict, total=False):
    """The options that apply to each run, for type checkers and editors."""

    expires: When | None
    max_attempts: int | None
    allow_secret_references: bool


class DispatchKeywords(RunKeywords, total=False):
    delay: When | None


@dataclass(frozen=True)
class Dispatch:
    target: Target
    raw_data: str = field(repr=False)
    """With the reserved key, if any option needs it."""
    delay: float = 0


def checked_dispatch(
    target: Target,
    data: Any,
    trace: Mapping[str, str],
    *,
    delay: When | None = None,
    expires: When | None = None,
    max_attempts: int | None = None,
    allow_secret_references: bool = False,
) -> Dispatch:
    """Raises `InvalidRequestError`."""
    now = time.time()
    wait = _seconds_until("delay", delay, now, _DELAY) or 0
    life = _seconds_until("expires", expires, now, kinds.duration())
    if life is not None and wait and life <= wait:
        raise InvalidRequestError(
            "The run would expire before its delay is over. Both count from the dispatch."
        )
    options = RunOptions(
        max_attempts=checked_argument("max_attempts", max_attempts, _ATTEMPTS),
        expires_at=None if life is None else now + life,
        trace=trace,
    )
    if trace and target.worker_id and not is_object_data(data):
        # That worker may use another SDK, which cannot unwrap the data from the reserved key.
        options = options._replace(trace={})
    raw_data = dispatch_data(data, options, allow_secret_references=allow_secret_references)
    target.check_data(raw_data)
    return Dispatch(target, raw_data, wait)


def _seconds_until(name: str, when: When | None, now: float, kind: kinds.Kind) -> float | None:
    """A datetime in the past counts as now."""
    if isinstance(when, datetime):
        if when.utcoffset() is None:
            raise InvalidRequestError(
                f"{name} has no time zone. Pass an aware datetime, such as "
                "datetime.now(UTC) + timedelta(hours=1), or a timedelta."
            )
        when = max(0, when.timestamp() - now)
    kind = replace(kind, expected=kind.expected + _OR_DATETIME).optional()
    seconds: float | None = checked_argument(name, when, kind)
    return seconds
