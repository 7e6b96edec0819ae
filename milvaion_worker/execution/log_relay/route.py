"""How the worker's logging is set up, as far as a job's process needs to know."""

import logging
from typing import Literal

from msgspec import Struct

from milvaion_worker.execution.log_relay import handlers
from milvaion_worker.jobs.running.logging_bridge import all_loggers

Style = Literal["%", "{", "$"]
_STYLES: dict[type, Style] = {
    logging.PercentStyle: "%",
    logging.StrFormatStyle: "{",
    logging.StringTemplateStyle: "$",
}


class Console(Struct, frozen=True):
    """A handler on a standard stream, so plain that a spawned process can build its like."""

    stream: Literal["stdout", "stderr"]
    format: str | None
    date_format: str | None
    style: Style


class HandlerEntry(Struct, frozen=True):
    key: str
    place: str
    """Identifies the handler without its file's name. See `handlers.place_of`."""
    loggers: list[str]
    level: int
    file: str | None
    output: handlers.Output | None
    """The method that only the worker may run."""
    console: Console | None


class LoggerEntry(Struct, frozen=True):
    level: int = logging.NOTSET
    propagate: bool = True
    disabled: bool = False


class Route(Struct, frozen=True):
    """It travels as JSON. It holds a secret, so it must stay out of a command line."""

    address: str | tuple[str, int] = ""
    secret: str = ""
    handlers: dict[str, HandlerEntry] = {}
    loggers: dict[str, LoggerEntry] = {}

    def __repr__(self) -> str:
        return "Route(...)"


def describe_handlers() -> list[tuple[logging.Handler, HandlerEntry]]:
    described = []
    for key, (handler, loggers) in handlers.keyed_handlers().items():
        if handlers.is_silent(handler) or _belongs_to_sdk(handler):
            continue
        file, output = handlers.file_of(handler), handlers.single_writer_output(handler)
        if output or loggers:
            place, console = handlers.place_of(handler, loggers), _console_of(handler)
            entry = HandlerEntry(key, place, loggers, handler.level, file, output, console)
            described.append((handler, entry))
    return described


def describe_loggers() -> dict[str, LoggerEntry]:
    """Only what the app has changed, since a spawned process's warm-ups may change more."""
    entries = {
        name: LoggerEntry(logger.level, bool(logger.propagate), bool(logger.disabled))
        for name, logger in all_loggers().items()
    }
    root = logging.root
    if root.level == logging.WARNING or any(_belongs_to_sdk(h.formatter) for h in root.handlers):
        del entries[""]
    return {name: entry for name, entry in entries.items() if name == "" or entry != LoggerEntry()}


def _belongs_to_sdk(part: object) -> bool:
    """Each process sets up the bridge and the default console for itself."""
    parts = part, getattr(part, "formatter", None)
    return any(type(x).__module__.startswith("milvaion_worker.") for x in parts)


def _console_of(handler: logging.Handler) -> Console | None:
    stream = handlers.standard_stream_of(handler)
    formatter = handler.formatter or logging.Formatter()
    is_plain = (
        type(handler) is logging.StreamHandler
        and not handler.filters
        and type(formatter) is logging.Formatter
        and vars(formatter).keys() == vars(logging.Formatter()).keys()
        and not getattr(formatter._style, "_defaults", None)
    )
    if stream and is_plain and (style := _STYLES.get(type(formatter._style))):
        return Console(stream, formatter._fmt, formatter.datefmt, style)
    return None
