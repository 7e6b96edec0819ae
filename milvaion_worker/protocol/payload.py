"""The reserved key in job data. Data is all that a dispatch can pass to a worker."""

import json
from typing import Any, NamedTuple

from milvaion_worker.protocol.incoming import read_data

RESERVED_KEY = "__milvaion__"
_QUOTED_KEY = json.dumps(RESERVED_KEY)


class Payload(NamedTuple):
    raw_data: str | None
    """The JSON text that the handler sees."""
    max_attempts: int | None = None


def with_max_attempts(data: Any, max_attempts: int) -> dict[str, Any]:
    if isinstance(data, dict):
        return data | {RESERVED_KEY: {"maxAttempts": max_attempts}}
    return {RESERVED_KEY: {"maxAttempts": max_attempts, "data": data}}


def read_payload(raw_data: str | None) -> Payload:
    """Data without the key is not decoded. That, and any complaint, is left to the job."""
    if raw_data == "null":  # A dispatch says "no data" so, since none would mean the stored data.
        return Payload(None)
    try:
        data = read_data(raw_data) if raw_data and _QUOTED_KEY in raw_data else None
    except ValueError:
        data = None
    if not (isinstance(data, dict) and isinstance(data.get(RESERVED_KEY), dict)):
        return Payload(raw_data)
    reserved = data.pop(RESERVED_KEY)
    own, attempts = reserved.get("data", data), reserved.get("maxAttempts")
    return Payload(
        None if own is None else json.dumps(own, ensure_ascii=False),
        attempts if type(attempts) is int and attempts >= 1 else None,
    )
