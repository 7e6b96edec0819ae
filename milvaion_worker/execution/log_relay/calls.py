"""What a job asks of a handler in the worker: JSON behind its length, and never pickle.

A connection begins with the secret. The job then sends one call at a time, and waits for `DONE`.
"""

import json
import logging
from contextlib import suppress
from typing import Any, Literal

import msgspec

from milvaion_worker.execution.log_relay.handlers import Output
from milvaion_worker.jobs.data.encoding import text_of
from milvaion_worker.protocol.text import shorten

HEADER_SIZE = 4
LONGEST_FRAME = 32_000_000
DONE = b"."

_LONGEST_TEXT_OF_HUGE_RECORD = 1_000_000

Method = Literal[Output, "handle", "flush", "doRollover"]


class Call(msgspec.Struct, frozen=True):
    handler: str
    method: Method
    fields: dict[str, Any] = {}
    """Those of the record."""
    text: str | None = None
    """The record as the job has formatted it. For `send`, the bytes as Latin-1."""


class JobError(Exception):
    """Stands in for a record's exception, for formatters that ignore `exc_text`."""


def encode(call: Call) -> bytes:
    body = _dump(call)
    if len(body) > LONGEST_FRAME and call.method != "send":
        fields = {name: _cut(value) for name, value in call.fields.items()}
        body = _dump(Call(call.handler, call.method, fields, _cut(call.text)))
    if len(body) > LONGEST_FRAME:
        raise ValueError(f"The log record has more than {LONGEST_FRAME:,} bytes.")
    return len(body).to_bytes(HEADER_SIZE) + body


def decode(body: bytes | bytearray) -> Call:
    return msgspec.convert(json.loads(body), Call)


def fields_of(record: logging.LogRecord) -> dict[str, Any]:
    # structlog's formatter expects the message to be a dict.
    is_structured = isinstance(record.msg, dict) and not record.args
    fields = vars(record) | {
        "msg": record.msg if is_structured else record.getMessage(),
        "args": None,
        "exc_info": bool(record.exc_info),
        "message": None,
    }
    if record.exc_info and not record.exc_text:
        fields["exc_text"] = logging.Formatter().formatException(record.exc_info)
    return {str(name): _as_json(value) for name, value in fields.items()}


def record_of(fields: dict[str, Any]) -> logging.LogRecord:
    """Refuses a field that would break the record, since that could end a listener's thread."""
    # Not `makeLogRecord`, which would run the app's record factory a second time.
    record = logging.LogRecord("", logging.NOTSET, "", 0, None, None, None)
    for name, value in fields.items():
        default = getattr(record, name, None)
        fits = default is None or type(value) is type(default)
        if fits and not hasattr(logging.LogRecord, name):
            setattr(record, name, value)
    record.args, record.message = None, str(record.msg)
    record.exc_info = (JobError, JobError(record.exc_text), None) if record.exc_info else None
    return record


def _dump(call: Call) -> bytes:
    # Not msgspec, which refuses the lone surrogates that a file's name may have.
    text = json.dumps(msgspec.structs.asdict(call), ensure_ascii=False)
    return text.encode(errors="surrogatepass")


def _as_json(value: object) -> object:
    if value is None or type(value) in (str, int, float, bool):
        return value
    with suppress(Exception):
        return json.loads(json.dumps(value, default=text_of))
    return text_of(value)


def _cut(value: Any) -> Any:
    is_huge = len(text := str(value)) > _LONGEST_TEXT_OF_HUGE_RECORD
    return shorten(text, _LONGEST_TEXT_OF_HUGE_RECORD) if is_huge else value
