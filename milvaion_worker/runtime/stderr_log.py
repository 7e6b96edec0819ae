"""Logging for an app that has set up none."""

import logging
import re

from milvaion_worker.options import kinds
from milvaion_worker.options.fields import read_variable

_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def configure_unless_done(logger: logging.Logger) -> None:
    level = read_variable("MILVAION_LOG_LEVEL", kinds.LOG_LEVEL, "INFO")
    if not logger.hasHandlers():
        handler = logging.StreamHandler()
        handler.setFormatter(_OneLine("%(asctime)s %(levelname)-7s %(name)s: %(message)s"))
        logging.basicConfig(level=level, handlers=[handler])


def printable(text: str) -> str:
    """Escape what could forge a line or drive a terminal."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


class _OneLine(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return "\n".join(map(printable, super().format(record).split("\n")))

    def formatMessage(self, record: logging.LogRecord) -> str:
        return printable(super().formatMessage(record))
