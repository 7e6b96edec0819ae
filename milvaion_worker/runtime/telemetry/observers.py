"""The app's logger and listeners, each in a thread, so that neither can hold up the worker."""

import asyncio
import functools
import inspect
import logging
import queue
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Any, TypeVar

from milvaion_worker.events import Event, NoteLeft
from milvaion_worker.jobs.registration.app import App, Listener
from milvaion_worker.jobs.registration.signature import name_of
from milvaion_worker.options.logger import reenabled
from milvaion_worker.transports.interface import Logger

E = TypeVar("E", bound=Event)

_LONGEST_BACKLOG = 20_000
_TIME_TO_FINISH = 2.0
_SHORTEST_WAKE_INTERVAL = 0.01
"""The least time between wake-ups. Waking for each call would keep taking the event loop's GIL."""


@contextmanager
def observers_of(app: App) -> Iterator[tuple[Logger, "Listeners"]]:
    with (
        closing(_BackgroundLogger(app.options.logger)) as logger,
        closing(Listeners(app.listeners, logger)) as listeners,
    ):
        yield logger, listeners


class _BackgroundLogger(Logger):
    def __init__(self, logger: logging.Logger) -> None:
        super().__init__(logger)
        self._queue = _CallQueue("console", self._tell_of_dropped)
        self.close = self._queue.close

    def log(self, level: int, msg: object, *args: object, **options: Any) -> None:
        if reenabled(self.logger).isEnabledFor(level):
            # The logging thread has no current exception, so capture it here.
            if options.get("exc_info") is True:
                options["exc_info"] = sys.exception()
            self._queue.add(functools.partial(self.logger.log, level, msg, *args, **options))

    def _tell_of_dropped(self, count: int) -> None:
        self.logger.warning("The console fell behind, so %d lines were dropped", count)


class Listeners:
    def __init__(self, listeners: Sequence[Listener], logger: Logger) -> None:
        self._listeners = listeners
        self._watchers: dict[type[Event | NoteLeft], list[Callable[[Any], object]]] = {}
        self._logger = logger
        self._queue = _CallQueue("listeners", self._tell_of_dropped)
        self.close = self._queue.close

    def watch(self, kind: type[E], watcher: Callable[[E], object]) -> None:
        """Subscribe a part of the worker itself. It is called synchronously, on the event loop."""
        self._watchers.setdefault(kind, []).append(watcher)

    def emit(self, kind: type[Event | NoteLeft], **fields: Any) -> None:
        """Builds the event only if someone listens, since most events have no listener."""
        for watcher in self._watchers.get(kind, ()):
            watcher(kind(**fields))
        if wanted := [function for heard, function in self._listeners if issubclass(kind, heard)]:
            self._queue.add(functools.partial(self._call, wanted, kind(**fields)))

    def call_in_turn(self, function: Callable[[], object]) -> None:
        """Call it once the listeners have heard all events so far."""
        self._queue.add(function)

    def _call(self, functions: list[Callable[[Any], object]], event: object) -> None:
        for function in functions:
            try:
                if inspect.iscoroutine(result := function(event)):
                    asyncio.run(result)
            except BaseException as error:
                self._logger.error("The listener %s failed", name_of(function), exc_info=error)

    def _tell_of_dropped(self, count: int) -> None:
        self._logger.warning("A listener is too slow, so %d events were dropped", count)


class _CallQueue:
    """Makes calls in order, in a thread that starts at once, before jobs can use up the threads."""

    def __init__(self, name: str, on_dropped: Callable[[int], None]) -> None:
        self._calls: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._work, name=f"milvaion-{name}", daemon=True)
        self._on_dropped = on_dropped
        self._dropped = 0
        self._thread.start()

    def add(self, call: Callable[[], object]) -> None:
        if self._calls.qsize() < _LONGEST_BACKLOG:
            self._calls.put(call)
        else:
            self._dropped += 1

    def close(self) -> None:
        self._calls.put(None)
        self._thread.join(_TIME_TO_FINISH)

    def _next_call(self) -> Callable[[], object] | None:
        if not self._calls.empty():
            return self._calls.get()
        idle_since = time.monotonic()
        call = self._calls.get()
        time.sleep(max(0, idle_since + _SHORTEST_WAKE_INTERVAL - time.monotonic()))
        return call

    def _work(self) -> None:
        while call := self._next_call():
            with suppress(Exception):  # A broken log handler leaves nowhere to report to.
                call()
                if self._dropped and self._calls.qsize() <= 1:
                    count, self._dropped = self._dropped, 0
                    self._on_dropped(count)
