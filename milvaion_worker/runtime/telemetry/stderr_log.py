"""Logging for an app that has set up none."""

import json
import logging
import re

from milvaion_worker.jobs.running.logging_bridge import is_muted
from milvaion_worker.options import kinds
from milvaion_worker.options.fields import read_variable
from milvaion_worker.options.logger import reenabled
from milvaion_worker.protocol.text import format_time

LOG_VARIABLES = _LEVEL, _FORMAT = "MILVAION_LOG_LEVEL", "MILVAION_LOG_FORMAT"

_LINE = "%(asctime)s %(levelname)-7s %(name)s: %(message)s"
_FIELDS = ("job_name", "occurrence_id", "retry_count", "outcome", "duration")
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def configure_unless_done(logger: logging.Logger) -> None:
    level = read_variable(_LEVEL, kinds.LOG_LEVEL, "INFO")
    formatter = _Json() if wants_json() else _OneLine(_LINE)
    if not reenabled(logger).hasHandlers():
        handler = logging.StreamHandler()
        handler.setFormatter(formatter)
        # httpx logs each request of our clients, and one batch makes thousands.
        handler.addFilter(lambda record: logging.root.level < logging.INFO or not is_muted(record))
        logging.basicConfig(level=level, handlers=[handler])


def wants_json() -> bool:
    return bool(read_variable(_FORMAT, kinds.choice("text", "json"), "text") == "json")


def json_error(message: str) -> str:
    """For an error that may come before logging is set up."""
    fields = {"name": "milvaion_worker", "levelname": "ERROR", "msg": message}
    return _Json().format(logging.makeLogRecord(fields))


def printable(text: str) -> str:
    """Escape what could forge a line or drive a terminal."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = {
            "time": format_time(record.created),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **{name: getattr(record, name) for name in _FIELDS if hasattr(record, name)},
        }
        if record.exc_info:
            fields["exception"] = self.formatException(record.exc_info)
        return json.dumps(fields, default=str)


class _OneLine(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return "\n".join(map(printable, super().format(record).split("\n")))

    def formatMessage(self, record: logging.LogRecord) -> str:
        if hasattr(record, "job_name") and hasattr(record, "occurrence_id"):
            label = f"{record.job_name} {record.occurrence_id}: "
            # The worker's own lines have the label already, since the app's formats may lack it.
            record.message = label + record.message.removeprefix(label)
        return printable(super().formatMessage(record))
