"""An embedded worker whose events the main thread shows."""

import dataclasses
import logging
import math
import queue
import threading
from collections.abc import Callable
from contextlib import suppress

from milvaion_worker.cli.output.terminal import echo, lines_of, paint
from milvaion_worker.events import JobEvent
from milvaion_worker.execution.fork_safety.hazards import warn_of_hazards
from milvaion_worker.jobs.registration.app import App
from milvaion_worker.local_scheduler.embedded_worker import EmbeddedWorker
from milvaion_worker.local_scheduler.link import Link
from milvaion_worker.runtime.launch import stop_signals

_MOST_UNSHOWN = 10_000
_SIGNAL_INTERVAL = 0.2


class LiveSession:
    def __init__(self, app: App, link: Link, *, skip_waits: bool, is_endless: bool = False) -> None:
        """`is_endless` keeps memory from growing with the number of runs."""
        self._most_unshown = _MOST_UNSHOWN if is_endless else math.inf
        self._dropped = self._dropped_and_told = 0
        # Shown from the main thread, so that a slow pager makes the worker drop no event.
        self._events: queue.SimpleQueue[JobEvent | None] = queue.SimpleQueue()
        watched = dataclasses.replace(
            app,
            options=dataclasses.replace(app.options, logger=_worker_warnings()),
            listeners=((JobEvent, self._keep), *app.listeners),
        )
        warn_of_hazards(watched)
        self.worker = EmbeddedWorker(watched, link, skip_waits=skip_waits, on_skipped=self._keep)

    def show_until(
        self,
        wait_for_end: Callable[[], object],
        show: Callable[[JobEvent], None],
        on_signal: Callable[[], object],
    ) -> None:
        """Closes the worker at the end."""
        threading.Thread(target=self._mark_end, args=(wait_for_end,), daemon=True).start()
        try:
            with stop_signals(lambda _: on_signal()):
                while event := self._next_event():
                    show(event)
                    # Only once caught up, or a warning would follow every event.
                    if self._events.empty():
                        self._tell_of_dropped()
        finally:
            self.worker.close()
        # Closing has delivered the events that were still on their way.
        while not self._events.empty() and (event := self._events.get()):
            show(event)
        self._tell_of_dropped()

    def _next_event(self) -> JobEvent | None:
        """A signal that the system gives to another thread is handled only once this one wakes."""
        while True:
            with suppress(queue.Empty):
                return self._events.get(timeout=_SIGNAL_INTERVAL)

    def _keep(self, event: JobEvent) -> None:
        if self._events.qsize() < self._most_unshown:
            self._events.put(event)
        else:
            self._dropped += 1

    def _tell_of_dropped(self) -> None:
        if count := self._dropped - self._dropped_and_told:
            self._dropped_and_told += count
            echo(f"{count} event(s) were not shown, because the output was too slow.", err=True)

    def _mark_end(self, wait_for_end: Callable[[], object]) -> None:
        wait_for_end()
        self._events.put(None)


class _UnlessShown(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if not hasattr(record, "occurrence_id"):
            echo("\n".join(map(paint, lines_of(self.format(record)))), err=True)


def _worker_warnings() -> logging.Logger:
    """A logger for the warnings that `LiveView` does not show, such as a failed listener."""
    logger = logging.Logger("milvaion_worker", logging.WARNING)
    logger.addHandler(_UnlessShown())
    return logger
