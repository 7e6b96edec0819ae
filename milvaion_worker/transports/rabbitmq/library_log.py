"""Drops what aio-pika and aiormq log about the worker's connections, and nothing about the app's.

At the debug level they log URLs and every frame, and so job data. We report failures ourselves.
"""

import asyncio
import logging
import weakref

_LOGGERS = (
    "aio_pika.channel",
    "aio_pika.connection",
    "aio_pika.exchange",
    "aio_pika.message",
    "aio_pika.queue",
    "aio_pika.tools",
    "aiormq.channel",
    "aiormq.connection",
    "aiormq.connection.marshall",
)
"""Each by name, since a logger's filter does not see the records of its children."""
_worker_loops: weakref.WeakSet[asyncio.AbstractEventLoop] = weakref.WeakSet()


def silence_on_this_loop() -> None:
    """Filter by event loop: a log record names no connection, and the app never uses this loop."""
    _worker_loops.add(asyncio.get_running_loop())
    for name in _LOGGERS:
        logging.getLogger(name).addFilter(_is_from_the_app)


def _is_from_the_app(_record: logging.LogRecord) -> bool:
    try:
        return asyncio.get_running_loop() not in _worker_loops
    except RuntimeError:
        return True
