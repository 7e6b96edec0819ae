"""Lets a process exit although nobody takes its output.

A thread that is blocked in a write holds the locks of its stream and of its log handler, and
Python's exit waits for both.
"""

import logging
import os
import select
import signal
import sys
import threading

from milvaion_worker.execution.log_relay import handlers

_BLOCKED_AFTER = 1.0
_WRITERS = ("milvaion-console", "milvaion-listeners", "milvaion-log-writer", "job-")
"""Our threads that write output. One that outlives its worker may be blocked in a write."""


def unblock_output(logger: logging.Logger) -> None:
    """Call this once the worker has stopped. What is written to a full pipe later is lost."""
    if not any(thread.name.startswith(_WRITERS) for thread in threading.enumerate()):
        return
    if sys.platform != "win32" and threading.current_thread() is threading.main_thread():
        for descriptor in filter(_is_full, (1, 2)):
            _discard_writes(descriptor)
    # `logger` need not be one that `getLogger` knows.
    for handler in {*logger.handlers, *handlers.all_handlers()}:
        _renew_lock_if_held(handler)


def _is_full(descriptor: int) -> bool:
    writable = select.poll()
    writable.register(descriptor, select.POLLOUT)
    return not writable.poll(1000 * _BLOCKED_AFTER)


def _discard_writes(descriptor: int) -> None:
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), descriptor)
    # A signal interrupts a blocked write, which Python then retries, now to /dev/null. SIGURG is
    # safe to use, since it is ignored by default.
    signal.signal(signal.SIGURG, lambda *_: None)
    for thread in threading.enumerate():
        if thread.ident and thread.is_alive():
            signal.pthread_kill(thread.ident, signal.SIGURG)


def _renew_lock_if_held(handler: logging.Handler) -> None:
    """Keep a handler that hangs elsewhere, as on a log server's socket, from blocking the exit."""
    if handler.lock and handler.lock.acquire(timeout=_BLOCKED_AFTER):
        handler.lock.release()
    elif handler.lock:
        handler.createLock()
        handlers.skip_at_exit(handler)  # Its flush would hang as well.
