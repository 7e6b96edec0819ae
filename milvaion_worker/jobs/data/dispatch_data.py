"""A caller's data as the JSON text of a dispatch, checked so that it arrives as it was given."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

from milvaion_worker.errors import InvalidRequestError
from milvaion_worker.jobs.data.encoding import to_plain
from milvaion_worker.protocol import limits
from milvaion_worker.protocol.incoming import nests_deeper, read_data
from milvaion_worker.protocol.payload import NO_OPTIONS, RESERVED_KEY, RunOptions, write_payload
from milvaion_worker.protocol.text import clean_value

# Wider than the documented `{{secret:name}}`, in case the server is lenient.
_SECRET_REFERENCE = re.compile(r"\{\{(\s|\\[nrtf])*secret(\s|\\[nrtf])*:", re.IGNORECASE)
_ESCAPE = re.compile(r"\\u([0-9A-Fa-f]{4})")
TOO_DEEP = f"The job data nests more than {limits.JSON_LEVELS} levels."
KEY_IS_RESERVED = f"The key {RESERVED_KEY!r} in job data is reserved. Rename it."


@dataclass(frozen=True)
class JsonText:
    """Data that is valid JSON already. It is sent as written, so its numbers keep their digits."""

    text: str = field(repr=False)


def dispatch_data(
    data: Any, options: RunOptions = NO_OPTIONS, *, allow_secret_references: bool = False
) -> str:
    """Raises `InvalidRequestError`, which never quotes the data."""
    plain = plain_data(data)
    if isinstance(plain, dict) and RESERVED_KEY in plain:
        raise InvalidRequestError(KEY_IS_RESERVED)
    # Data that is not an object is wrapped under the reserved key, which adds two levels.
    is_wrapped = options != NO_OPTIONS and not isinstance(plain, dict)
    if nests_deeper([plain], limits.JSON_LEVELS + 1 - 2 * is_wrapped):
        raise InvalidRequestError(TOO_DEEP)
    encoded = _json(plain)
    text = data.text.strip() if isinstance(data, JsonText) else encoded
    if not allow_secret_references:
        refuse_secret_references(text)
    # A trace can come from an end user's request, and its state may hold any text.
    trace = {k: v for k, v in options.trace.items() if not holds_secret_reference(k + v)}
    text = write_payload(text, options._replace(trace=trace))
    if (size := len(text.encode(errors="replace"))) > limits.DATA_BYTES:
        raise InvalidRequestError(
            f"The job data has {size:,} bytes, where the limit is {limits.DATA_BYTES:,}. "
            "Give the job a path or a key instead of the content."
        )
    return text


def is_object_data(data: Any) -> bool:
    return isinstance(plain_data(data), dict)


def holds_secret_reference(text: str) -> bool:
    """`text` is JSON, perhaps invalid. The server undoes escapes, so they hide no reference."""
    unescaped = _ESCAPE.sub(lambda escape: chr(int(escape[1], 16)), text)
    return bool(_SECRET_REFERENCE.search(unescaped))


def refuse_secret_references(text: str) -> None:
    if holds_secret_reference(text):
        raise InvalidRequestError(
            "The job data holds {{secret:...}}, which Milvaion would replace with that secret. "
            "If no part of it came from an end user, pass allow_secret_references=True."
        )


def plain_data(data: Any) -> Any:
    try:
        return read_data(data.text) if isinstance(data, JsonText) else to_plain(data)
    except RecursionError:
        problem = TOO_DEEP
    except (TypeError, ValueError) as error:
        problem = f"The job data cannot be sent as JSON: {error}."
    raise InvalidRequestError(problem)


def _json(plain: Any) -> str:
    """Encode strictly, since Milvaion silently replaces JSON that it cannot parse with `{}`."""
    try:
        text = json.dumps(plain, allow_nan=False, ensure_ascii=False)
    except ValueError:
        raise InvalidRequestError("The job data holds NaN or infinity, which JSON lacks.") from None
    if text != json.dumps(clean_value(plain), ensure_ascii=False):
        raise InvalidRequestError(
            "The job data holds a NUL or a lone surrogate, which Milvaion cannot store. "
            "Remove it, or pass bytes, which travel as Base64."
        )
    return text
