"""Makes the jobs' calls of one handler. It has its own thread, so a hang holds up no other."""

import logging
import queue
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from milvaion_worker.execution.log_relay import calls, handlers

_LONGEST_QUEUE = 1000
_LONGEST_WAIT_FOR_QUEUE = 1.0
_POLL_INTERVAL = 0.005
_MEMORY_PER_CALL = 2000
"""In bytes, beyond those of its frame."""


class Writer:
    def __init__(self, handler: logging.Handler) -> None:
        self._handler: Any = handler
        self._calls: queue.SimpleQueue[tuple[calls.Call, int, Callable[[], None]] | None]
        self._calls = queue.SimpleQueue()
        self._bytes_added = self._bytes_done = 0
        self._thread = threading.Thread(target=self._work, name="milvaion-log-writer", daemon=True)
        self.start = self._thread.start

    @property
    def backlog(self) -> int:
        """In bytes."""
        return self._bytes_added - self._bytes_done

    def add(self, call: calls.Call, size: int, on_done: Callable[[], None]) -> None:
        self._bytes_added += size + _MEMORY_PER_CALL
        self._calls.put((call, size + _MEMORY_PER_CALL, on_done))

    def stop(self) -> None:
        self._calls.put(None)

    def wait(self, deadline: float) -> None:
        if self._thread.is_alive():
            # Never less than a moment, or one hung handler would leave idle threads behind.
            self._thread.join(max(deadline - time.monotonic(), 10 * _POLL_INTERVAL))
        if self._bytes_added:
            # A listener's thread is a daemon, so the worker's exit would not wait for it.
            self._wait_for_queue(lambda q: getattr(q, "unfinished_tasks", 0) or q.qsize(), deadline)

    def _work(self) -> None:
        while item := self._calls.get():
            call, size, on_done = item
            with suppress(BaseException):  # From `handleError`, so there is nowhere to report it.
                self._perform(call)
            self._bytes_done += size
            on_done()
            del item, call

    def _perform(self, call: calls.Call) -> None:
        handler, record = self._handler, calls.record_of(call.fields)
        self._wait_for_queue(_is_full, time.monotonic() + _LONGEST_WAIT_FOR_QUEUE)
        try:
            if call.method == "handle":
                handler.handle(record)
                return
            handler.acquire()
            try:
                match call.method:
                    case "emit":
                        self._emit(record, call.text)
                    case "enqueue":
                        handler.enqueue(record)
                    case "send":
                        handler.send((call.text or "").encode("latin-1"))
                    case "flush" | "doRollover":
                        getattr(handler, call.method)()
            finally:
                handler.release()
        except BaseException:
            handler.handleError(record)

    def _emit(self, record: logging.LogRecord, text: str | None) -> None:
        """Have the handler write the job's text, unless its `emit` changes the record first."""
        handler, fields = self._handler, vars(record).copy()
        format_here, was_patched = handler.format, "format" in vars(handler)
        handler.format = lambda x: format_here(x) if text is None or vars(x) != fields else text
        try:
            handler.emit(record)
        finally:
            if was_patched:
                handler.format = format_here
            else:
                del handler.format

    def _wait_for_queue(self, must_wait: Callable[[Any], object], deadline: float) -> None:
        if handlers.is_a(self._handler, "QueueHandler"):
            with suppress(Exception):  # Not every queue can tell its size.
                while must_wait(self._handler.queue) and time.monotonic() < deadline:
                    time.sleep(_POLL_INTERVAL)


def _is_full(records: Any) -> bool:
    """A job that logs faster than the listener writes must wait, or the queue would grow."""
    return bool((hasattr(records, "full") and records.full()) or records.qsize() >= _LONGEST_QUEUE)
