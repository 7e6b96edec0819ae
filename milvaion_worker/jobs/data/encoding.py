"""Turn a job's own values into text that the scheduler accepts."""

import json
import os
from collections.abc import Callable, Mapping
from datetime import date
from enum import Enum
from typing import Any

import msgspec

from milvaion_worker.jobs.data.dataclass_defaults import store_defaults
from milvaion_worker.protocol import limits
from milvaion_worker.protocol.text import clean, clean_value


class UnsendableResult(Exception):
    """The result cannot be sent. The handler's work is done, so this must never lead to a retry."""


def encode_result(value: Any) -> str | None:
    if value is None:
        return None
    try:
        result = clean(str.__str__(value)) if is_text(value) else to_json(value)
    except Exception as error:
        raise UnsendableResult(
            f"The job finished, but its result cannot be encoded as JSON: {text_of(error)}"
        ) from None
    size = len(msgspec.json.encode(result)) - len('""')
    if size > limits.RESULT_BYTES:
        raise UnsendableResult(
            f"The job finished, but its result is too large: {size:,} bytes, where the limit is "
            f"{limits.RESULT_BYTES:,}. Store it elsewhere and return a reference."
        )
    return result


def is_text(value: Any) -> bool:
    return isinstance(value, str) and not isinstance(value, Enum)


def to_json(value: Any) -> str:
    """NaN and infinity become `null`."""
    return msgspec.json.encode(clean_value(to_plain(value))).decode()


def to_plain(value: Any) -> Any:
    """As dicts, lists and scalars. Raises `TypeError` for what JSON has no form for."""
    return _to_builtins(value, _refuse)


def encode_log_data(data: Any) -> dict[str, Any]:
    """Always an object, as the scheduler requires. A log line is never a reason to fail."""
    try:
        plain = clean_value(_to_builtins(data, text_of), limits.LOG_DATA_DEPTH)
        encoded = msgspec.json.encode(plain if isinstance(plain, dict) else {"value": plain})
        if len(encoded) > limits.LOG_DATA_BYTES:
            return {"omitted": f"{len(encoded):,} bytes; the limit is {limits.LOG_DATA_BYTES:,}"}
        return msgspec.json.decode(encoded, type=dict[str, Any])
    except Exception as error:
        return {"omitted": f"not encodable as JSON ({type(error).__name__})"}


def text_of(value: object) -> str:
    try:
        return clean(str.__str__(str(value)))
    except Exception:
        return f"<unprintable {type(value).__name__}>"


def _to_builtins(value: Any, fallback: Callable[[Any], Any]) -> Any:
    def convert(item: Any) -> Any:
        if hasattr(item, "model_dump"):
            return item.model_dump(mode="json", by_alias=True)
        if hasattr(item, "tolist"):  # NumPy's arrays and numbers.
            return item.tolist()
        if isinstance(item, os.PathLike):
            return os.fspath(item)
        if isinstance(item, date):  # A subclass, as of pendulum or of freezegun.
            return item.isoformat()
        if isinstance(item, Mapping):
            store_defaults(members := dict(item))
            return members
        if isinstance(item, str):
            return str.__str__(item)
        return fallback(item)

    store_defaults(value)
    # Through `json`, which unlike msgspec turns the keys True and None into text too.
    return json.loads(json.dumps(msgspec.to_builtins(value, enc_hook=convert)))


def _refuse(value: object) -> Any:
    raise TypeError(f"JSON has no form for {type(value).__name__}")
