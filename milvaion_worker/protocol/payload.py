"""The reserved key in job data. Data is all that a dispatch can pass to a worker."""

import json
from typing import NamedTuple

from milvaion_worker.protocol.incoming import read_data
from milvaion_worker.protocol.json_text import is_object, join_object, split_object

RESERVED_KEY = "__milvaion__"
_QUOTED_KEY = json.dumps(RESERVED_KEY)


class Payload(NamedTuple):
    raw_data: str | None
    """The JSON text that the handler sees."""
    max_attempts: int | None = None


def with_max_attempts(raw_data: str, max_attempts: int) -> str:
    reserved = {"maxAttempts": str(max_attempts)}
    if is_object(raw_data):
        return join_object(split_object(raw_data) | {RESERVED_KEY: join_object(reserved)})
    return join_object({RESERVED_KEY: join_object(reserved | {"data": raw_data})})


def read_payload(raw_data: str | None) -> Payload:
    """Split off the reserved key. Data without it is left for the job to decode and to reject."""
    # A dispatch sends "null" for no data, since omitting it would select the stored data.
    if raw_data == "null":
        return Payload(None)
    if raw_data is None or _QUOTED_KEY not in raw_data:
        return Payload(raw_data)
    try:
        data = read_data(raw_data)
    except ValueError:
        data = None
    if not (isinstance(data, dict) and isinstance(data.get(RESERVED_KEY), dict)):
        return Payload(raw_data)
    members = split_object(raw_data)
    own = split_object(members.pop(RESERVED_KEY)).get("data") or join_object(members)
    attempts = data[RESERVED_KEY].get("maxAttempts")
    return Payload(
        None if own == "null" else own,
        attempts if type(attempts) is int and attempts >= 1 else None,
    )
