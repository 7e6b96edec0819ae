"""The log handlers of this process, and which of them need a single writer."""

import io
import logging
import os
import queue
import socket
import sys
import threading
import weakref
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Literal

from milvaion_worker.jobs.running.logging_bridge import all_loggers

Output = Literal["emit", "enqueue", "send"]
"""The method with which a handler passes a record on."""

_closed_at_exit: list[weakref.ref[logging.Handler]] = vars(logging)["_handlerList"]


def all_handlers() -> dict[logging.Handler, list[str]]:
    """Each with the names of its loggers. One that another handler or a listener feeds has none."""
    found: dict[logging.Handler, list[str]] = {}
    for name, logger in all_loggers().items():
        for attached in logger.handlers[:]:
            found.setdefault(attached, []).append(name)
    for reference in _closed_at_exit[:]:
        if (handler := reference()) and not getattr(handler, "_closed", False):
            found.setdefault(handler, [])
    return found


def keyed_handlers() -> dict[str, tuple[logging.Handler, list[str]]]:
    """By a key that is the same in each process that has imported the app."""
    found = {}
    seen: Counter[str] = Counter()
    for handler, loggers in all_handlers().items():
        key = file_of(handler) or place_of(handler, loggers)
        seen[key] += 1
        found[f"{key} {seen[key]}"] = handler, loggers
    return found


def place_of(handler: logging.Handler, loggers: list[str]) -> str:
    """Its first logger, its class, and its stream or address."""
    destination = standard_stream_of(handler) or getattr(handler, "address", None)
    address = destination if isinstance(destination, str | tuple) else None
    owner = ["__main__" if name in _names_of_main() else name for name in loggers[:1]]
    return repr((owner, type(handler).__qualname__, address))


def name_of_main() -> str:
    """A spawned process imports the script under another name, which its logger then has too."""
    return sys.modules["__main__"].__name__


def _names_of_main() -> set[str]:
    """Its name here, and the one that it has in a spawned process."""
    main = sys.modules["__main__"]
    if spec := getattr(main, "__spec__", None):
        return {main.__name__, spec.name}
    return {main.__name__, Path(getattr(main, "__file__", "")).stem or main.__name__}


def skip_at_exit(handler: logging.Handler) -> None:
    """Keep `logging.shutdown` from flushing and closing it."""
    with suppress(ValueError):
        _closed_at_exit.remove(weakref.ref(handler))


def shut_down() -> None:
    """Under gevent, a handler that is still listed raises as the interpreter frees it."""
    logging.shutdown()
    _closed_at_exit.clear()


def is_a(handler: logging.Handler, name: str) -> bool:
    """By name, since importing `logging.handlers` would make every fork slower."""
    return isinstance(handler, getattr(sys.modules.get("logging.handlers"), name, ()))


def file_of(handler: logging.Handler) -> str | None:
    return str(handler.baseFilename) if isinstance(handler, logging.FileHandler) else None


def standard_stream_of(handler: logging.Handler) -> Literal["stdout", "stderr"] | None:
    if not isinstance(handler, logging.StreamHandler) or file_of(handler):
        return None
    stream, descriptor = getattr(handler, "stream", None), None
    with suppress(Exception):
        descriptor = handler.stream.fileno()
    if stream is sys.stderr or descriptor == 2:
        return "stderr"
    return "stdout" if stream is sys.stdout or descriptor == 1 else None


def is_silent(handler: logging.Handler) -> bool:
    nowhere = os.path.abspath(os.devnull)
    return isinstance(handler, logging.NullHandler) or file_of(handler) == nowhere


def single_writer_output(handler: logging.Handler) -> Output | None:
    """The method that only the worker may run, or `None` if any process may run them all."""
    if file_of(handler) or is_a(handler, "BufferingHandler"):
        return "emit"
    if is_a(handler, "QueueHandler"):
        return "enqueue" if _may_have_reader(getattr(handler, "queue", None)) else None
    if is_a(handler, "SocketHandler"):
        return None if is_a(handler, "DatagramHandler") else "send"
    if is_a(handler, "SysLogHandler"):
        return "emit" if getattr(handler, "socktype", None) == socket.SOCK_STREAM else None
    # A subclass with its own `emit`, such as pytest's, may do anything with its stream.
    if type(handler).emit is logging.StreamHandler.emit and not standard_stream_of(handler):
        # Only a job can be meant to read a stream in memory, and the worker's would grow forever.
        return None if isinstance(getattr(handler, "stream", None), io.StringIO) else "emit"
    return None


def _may_have_reader(records: object) -> bool:
    """With no listener running here, the app must mean to start one in each job."""
    is_local = isinstance(records, queue.Queue | queue.SimpleQueue)
    return not is_local or threading.active_count() > 1
