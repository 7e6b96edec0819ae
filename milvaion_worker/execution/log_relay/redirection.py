"""Points the handlers of a job's process at their copies in the worker."""

import logging
import os
import sys
import time
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

from milvaion_worker.execution.log_relay import calls, handlers, relay
from milvaion_worker.execution.log_relay.calls import Call
from milvaion_worker.execution.log_relay.client import RelayClient
from milvaion_worker.execution.log_relay.route import Console, HandlerEntry, Route

_end_import = ExitStack()
_import_times: list[float] = []
"""When a spawned process began to import the app, and when it was done."""


def before_import(route: Route) -> None:
    """Called in a spawned process, whose import must not truncate or roll the worker's files."""
    files = {entry.file for entry in route.handlers.values()}
    initialize = logging.FileHandler.__init__

    def keep_off_file(handler: logging.FileHandler, filename: Any, *args: Any, **kw: Any) -> None:
        if os.path.abspath(filename) in files:
            nowhere = partial(open, os.devnull, "w")
            vars(handler).update(_open=nowhere, emit=_ignore, doRollover=_ignore)
        initialize(handler, filename, *args, **kw)

    _import_times.append(time.time())
    _end_import.callback(lambda: _import_times.append(time.time()))
    _end_import.callback(setattr, logging.FileHandler, "__init__", initialize)
    logging.FileHandler.__init__ = keep_off_file  # type: ignore[assignment, method-assign]


def redirect(route: Route) -> None:
    """Called once in the template, or in a spawned process after its warm-ups."""
    _end_import.close()
    relay.close_inherited_listeners()
    client = RelayClient(route) if route.address else None
    of_file = {entry.file: entry for entry in route.handlers.values() if entry.file}
    own = _handlers_by_workers_key(route)
    for key, handler in own.items():
        entry = route.handlers.get(key) or of_file.get(handlers.file_of(handler) or "")
        if client and entry and entry.output:
            _redirect_handler(handler, entry, client)
    _adopt_workers_setup(route, own, client)


def _handlers_by_workers_key(route: Route) -> dict[str, logging.Handler]:
    """A file whose name holds a time or a pid differs in each process, and is matched by logger."""
    keyed = handlers.keyed_handlers()
    workers_files = {entry.file for entry in route.handlers.values()}
    unmatched = [each for each in route.handlers.values() if each.file and each.key not in keyed]
    own = {}
    for key, (handler, loggers) in keyed.items():
        if (file := handlers.file_of(handler)) and file not in workers_files:
            place = handlers.place_of(handler, loggers)
            if counterpart := next((each for each in unmatched if each.place == place), None):
                unmatched.remove(counterpart)
                key = counterpart.key
        own[key] = handler
    return own


def _redirect_handler(handler: logging.Handler, entry: HandlerEntry, client: RelayClient) -> None:
    def emit(record: logging.LogRecord) -> None:
        text = None
        with suppress(Exception):  # A subclass's `emit` may have yet to add a field.
            text = handler.format(record)
        _send_record(client, handler, Call(entry.key, "emit", text=text), record)

    outputs = {
        "emit": emit,
        "enqueue": partial(_send_record, client, handler, Call(entry.key, "enqueue")),
        "send": lambda data: client.call(Call(entry.key, "send", text=data.decode("latin-1"))),
    }
    assert entry.output
    setattr(handler, entry.output, outputs[entry.output])
    for method in ("flush", "doRollover"):
        if hasattr(handler, method):
            setattr(handler, method, partial(client.call, Call(entry.key, method)))
    # The end of one job's process is no reason to flush the worker's buffer.
    handlers.skip_at_exit(handler)
    for kind, name in (("SocketHandler", "sock"), ("SysLogHandler", "socket")):
        if handlers.is_a(handler, kind) and (connection := getattr(handler, name, None)):
            setattr(handler, name, None)
            connection.close()


def _adopt_workers_setup(
    route: Route, own: dict[str, logging.Handler], client: RelayClient | None
) -> None:
    """A spawned process lacks what the app does under `if __name__ == "__main__":`."""
    for name, wanted in route.loggers.items():
        for logger in _loggers_called(name):
            if (wanted.level or not name) and wanted.level != logger.level:
                logger.setLevel(wanted.level)
            logger.propagate = logger.propagate and wanted.propagate
            logger.disabled = logger.disabled or wanted.disabled
    for key, entry in route.handlers.items():
        if key in own:
            handler = own[key]
        elif entry.console:
            handler = _build_console(entry.console, entry.level)
        elif client:
            handler = _WorkersHandler(entry, client)
        else:
            continue
        for logger in _loggers_called(*entry.loggers):
            logger.addHandler(handler)


def _loggers_called(*names: str) -> set[logging.Logger]:
    aliases = [handlers.name_of_main()] if "__main__" in names else []
    return {logging.getLogger(name) for name in (*names, *aliases)}


def _build_console(console: Console, level: int) -> logging.Handler:
    handler = logging.StreamHandler(getattr(sys, console.stream))
    handler.setFormatter(logging.Formatter(console.format, console.date_format, console.style))
    handler.setLevel(level)
    return handler


class _WorkersHandler(logging.Handler):
    """Stands in for a handler that only the worker has, which then filters and formats too."""

    def __init__(self, entry: HandlerEntry, client: RelayClient) -> None:
        super().__init__(entry.level)
        self._key = entry.key
        self._client = client

    def emit(self, record: logging.LogRecord) -> None:
        _send_record(self._client, self, Call(self._key, "handle"), record)


def _send_record(
    client: RelayClient, handler: logging.Handler, call: Call, record: logging.LogRecord
) -> None:
    # A listener or a buffer may still hold a start-up line, which each process would repeat.
    if _import_times and _import_times[0] <= record.created < _import_times[1]:
        return
    try:
        client.call(Call(call.handler, call.method, calls.fields_of(record), call.text))
    except Exception:
        handler.handleError(record)


def _ignore(*_: object) -> None:
    pass
