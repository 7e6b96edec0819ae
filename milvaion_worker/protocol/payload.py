"""The reserved key in job data. Data is all that a dispatch can pass to a worker.

Every release drops the whole key and ignores the members that it does not know.
"""

import hashlib
import json
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import msgspec

from milvaion_worker.protocol.incoming import read_data
from milvaion_worker.protocol.json_text import is_object, join_object, split_object
from milvaion_worker.protocol.text import format_time, parse_time

RESERVED_KEY = "__milvaion__"
_QUOTED_KEY = json.dumps(RESERVED_KEY)


class RunOptions(NamedTuple):
    """What a dispatch asks of the worker for one run."""

    max_attempts: int | None = None
    expires_at: float | None = None
    """Unix time after which the run must not start."""
    trace: Mapping[str, str] = MappingProxyType({})
    """The headers that carry the caller's trace."""
    idempotency_key: str | None = None
    """The `key_digest` of the caller's key, since Milvaion copies job data into the run's log."""


NO_OPTIONS = RunOptions()


class Payload(NamedTuple):
    raw_data: str | None
    """The JSON text that the handler sees."""
    options: RunOptions = NO_OPTIONS


class _Reserved(msgspec.Struct, rename="camel"):
    """An operator can edit the data, so a member of the wrong type counts as absent."""

    max_attempts: Any = None
    expires_at: Any = None
    trace: Any = None
    idempotency_key: Any = None


class _Data(msgspec.Struct):
    reserved: _Reserved = msgspec.field(name=RESERVED_KEY)


def key_digest(key: str) -> str:
    """Every release must give the same digest, or a deploy would forget the keys."""
    return hashlib.sha256(key.encode(errors="surrogatepass")).hexdigest()[:32]


def write_payload(raw_data: str, options: RunOptions) -> str:
    members = {
        "maxAttempts": options.max_attempts,
        "expiresAt": options.expires_at and format_time(options.expires_at),
        "trace": dict(options.trace),
        "idempotencyKey": options.idempotency_key,
    }
    reserved = {name: json.dumps(value) for name, value in members.items() if value}
    if not reserved:
        return raw_data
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
    return Payload(None if own == "null" else own, read_options(raw_data))


def for_another_run(raw_data: str) -> str:
    """Without the first dispatch's expiry and trace. The key stays, as the work is the same."""
    own, options = read_payload(raw_data)
    if options.expires_at is None and not options.trace:
        return raw_data
    return write_payload(own or "null", options._replace(expires_at=None, trace={}))


def read_options(raw_data: str | None) -> RunOptions:
    """Skips the job's own data, whose decoding could hold up the worker's event loop."""
    if raw_data is None or _QUOTED_KEY not in raw_data:
        return NO_OPTIONS
    try:
        reserved = msgspec.json.decode(raw_data, type=_Data).reserved
    except (ValueError, RecursionError):
        return NO_OPTIONS
    attempts, expiry = reserved.max_attempts, parse_time(reserved.expires_at)
    headers = reserved.trace.items() if isinstance(reserved.trace, dict) else ()
    key = reserved.idempotency_key
    return RunOptions(
        max_attempts=attempts if type(attempts) is int and attempts >= 1 else None,
        expires_at=expiry.timestamp() if expiry else None,
        trace={name: value for name, value in headers if isinstance(value, str)},
        idempotency_key=key if key and isinstance(key, str) else None,
    )
