"""Drops what aiormq logs about the worker's connections, and nothing about the app's own.

At the debug level aiormq logs every frame, and so job data. We report its failures ourselves.
"""

import asyncio
import logging
import weakref

_LOGGERS = ("aiormq.channel", "aiormq.connection", "aiormq.connection.marshall")
_worker_loops: weakref.WeakSet[asyncio.AbstractEventLoop] = weakref.WeakSet()


def silence_on_this_loop() -> None:
    """Filter by event loop: a log record names no connection, and the app never uses this loop."""
    _worker_loops.add(asyncio.get_running_loop())
    for name in _LOGGERS:
        logging.getLogger(name).addFilter(_is_the_apps)


def _is_the_apps(_record: logging.LogRecord) -> bool:
    try:
        return asyncio.get_running_loop() not in _worker_loops
    except RuntimeError:
        return True
