"""From a caller's arguments to a dispatch that is fit to be sent."""

import time
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from typing import Any, TypeAlias, TypedDict

from milvaion_worker.errors import InvalidRequestError
from milvaion_worker.jobs.data.dispatch_data import dispatch_data, is_object_data
from milvaion_worker.jobs.registration.target import Target
from milvaion_worker.options import Duration, kinds
from milvaion_worker.options.fields import checked_argument
from milvaion_worker.protocol.limits import INT32_MAX
from milvaion_worker.protocol.payload import RunOptions, key_digest

When: TypeAlias = Duration | datetime
Key: TypeAlias = str | int | uuid.UUID

_LONGEST_KEY = 1000
_DELAY = kinds.duration(at_most=364 * 86400, why=" (364 days)")
_EXPIRY = kinds.duration(at_most=3650 * 86400, why=" (ten years)")
_ATTEMPTS = kinds.whole_number(1, INT32_MAX).optional()


class RunKeywords(TypedDict, total=False):
    """The options that apply to each run, for type checkers and editors."""

    expires: When | None
    max_attempts: int | None
    allow_secret_references: bool


class DispatchKeywords(RunKeywords, total=False):
    delay: When | None
    idempotency_key: Key | None


@dataclass(frozen=True)
class Dispatch:
    target: Target
    raw_data: str = field(repr=False)
    """With the reserved key, if any option needs it."""
    due_at: float | None = None
    """The Unix time at which a delayed run is due."""
    has_key: bool = False
    """With an idempotency key, it is safe to send twice."""


def checked_dispatch(
    target: Target,
    data: Any,
    trace: Mapping[str, str],
    *,
    delay: When | None = None,
    expires: When | None = None,
    max_attempts: int | None = None,
    idempotency_key: Key | None = None,
    allow_secret_references: bool = False,
) -> Dispatch:
    """Raises `InvalidRequestError`."""
    now = time.time()
    due_at = _moment("delay", delay, now, _DELAY)
    due_at = None if due_at == now else due_at
    expires_at = _moment("expires", expires, now, _EXPIRY)
    if due_at and expires_at and expires_at <= due_at:
        raise InvalidRequestError(
            "The run would expire before its delay is over. Both count from the dispatch."
        )
    options = RunOptions(
        max_attempts=checked_argument("max_attempts", max_attempts, _ATTEMPTS),
        expires_at=expires_at,
        trace=trace,
        idempotency_key=None if idempotency_key is None else key_digest(_text_of(idempotency_key)),
    )
    if trace and target.worker_id and not is_object_data(data):
        # That worker may use another SDK, which cannot unwrap the data from the reserved key.
        options = options._replace(trace={})
    raw_data = dispatch_data(data, options, allow_secret_references=allow_secret_references)
    target.check_data(raw_data)
    return Dispatch(target, raw_data, due_at, has_key=idempotency_key is not None)


def _text_of(key: object) -> str:
    """`42` is the same key as `"42"`. No error quotes the key, which may name a customer."""
    if isinstance(key, bool) or not isinstance(key, Key):
        raise InvalidRequestError(
            f"idempotency_key must be text, an int or a UUID, not {type(key).__name__}. "
            'Build a text from the parts, such as f"charge-{order.id}".'
        )
    if isinstance(key, uuid.UUID):
        return str(key)
    # An enum's member stands for its value. Unlike an int, a Decimal prints any number of digits.
    text = key if isinstance(key, str) else str(Decimal(key))
    if not text.strip():
        raise InvalidRequestError("idempotency_key is empty. For a dispatch with no key, omit it.")
    if len(text) > _LONGEST_KEY:
        raise InvalidRequestError(
            f"idempotency_key has {len(text):,} characters, where the limit is {_LONGEST_KEY:,}. "
            "Pass an id, or a hash of the content."
        )
    return text


def _moment(name: str, when: When | None, now: float, span: kinds.Kind) -> float | None:
    """As a Unix time. A datetime in the past counts as now."""
    if isinstance(when, datetime) and when.utcoffset() is None:
        raise InvalidRequestError(
            f"{name} has no time zone. Pass an aware datetime, such as "
            "datetime.now(UTC) + timedelta(hours=1), or a timedelta."
        )

    def check(when: When) -> float:
        if not isinstance(when, datetime):
            return now + float(span.check(when))
        moment = max(now, when.timestamp())
        span.check(moment - now)
        return moment

    kind = kinds.Kind(f"{span.expected}, or an aware datetime", check)
    moment: float | None = checked_argument(name, when, kind.optional())
    return moment
