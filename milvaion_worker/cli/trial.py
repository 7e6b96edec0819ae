"""One job, run to its end on the embedded scheduler while the user watches."""

import dataclasses
import logging
import queue
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

from milvaion_worker.cli.live_view import LiveView
from milvaion_worker.cli.terminal import echo, lines_of, paint
from milvaion_worker.events import JobEvent, JobFinished, JobStarted
from milvaion_worker.jobs.app import App, Job
from milvaion_worker.protocol.limits import INT32_MAX
from milvaion_worker.scheduling.embedded import EmbeddedScheduler
from milvaion_worker.scheduling.local import Run

MOST_ENDLESS_WAITS = 20
"""How many waits are skipped for a job that nothing else would stop."""


class Trial:
    def __init__(self, app: App, job: Job, view: LiveView, *, skip_waits: bool) -> None:
        self.attempts = 0
        self._job = job
        self._view = view
        self._skip_waits = skip_waits
        self._endless_waits = 0
        # Shown from the main thread, so that a slow pager makes the worker drop no event.
        self._events: queue.SimpleQueue[JobEvent | None] = queue.SimpleQueue()
        self._app = dataclasses.replace(
            app,
            options=dataclasses.replace(app.options, logger=_worker_warnings()),
            listeners=((JobEvent, self._events.put), *app.listeners),
        )

    def carry_out(self, data: Any) -> Run:
        """Return the run once it has ended and all its events are shown."""
        with closing(EmbeddedScheduler(self._app, skip_waits=self._skip_waits)) as scheduler:
            occurrence = scheduler.dispatch(self._job.name, data, 0)
            run = Run(scheduler, occurrence)
            threading.Thread(target=self._mark_end, args=(occurrence.ended,), daemon=True).start()
            with _cancelled_by_signals(run):
                while event := self._events.get():
                    self._show(event)
                    self._stop_if_endless(event, run)
        # Closing has delivered the events that were still on their way.
        while not self._events.empty() and (event := self._events.get()):
            self._show(event)
        return run

    def _mark_end(self, ended: threading.Event) -> None:
        ended.wait()
        self._events.put(None)

    def _show(self, event: JobEvent) -> None:
        self.attempts += isinstance(event, JobStarted)
        self._view.show(event)

    def _stop_if_endless(self, event: JobEvent, run: Run) -> None:
        if not (self._skip_waits and isinstance(event, JobFinished)) or event.retry_in is None:
            return
        if event.outcome == "deferred" or self._job.policy.max_retries == INT32_MAX:
            self._endless_waits += 1
            if self._endless_waits == MOST_ENDLESS_WAITS:
                run.cancel()
                why = (
                    f"Cancelling after {MOST_ENDLESS_WAITS} skipped waits, since this could go on "
                    "for ever. Use --wait to let it."
                )
                self._view.say(event.job_name, "warning", why, "yellow")


@contextmanager
def _cancelled_by_signals(run: Run) -> Iterator[None]:
    with ExitStack() as restore:
        for number in (signal.SIGINT, signal.SIGTERM):
            before = signal.signal(number, lambda *_: run.cancel())
            restore.callback(signal.signal, number, before or signal.SIG_DFL)
        yield


class _UnlessShown(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if not hasattr(record, "occurrence_id"):
            echo("\n".join(map(paint, lines_of(self.format(record)))), err=True)


def _worker_warnings() -> logging.Logger:
    """A logger for what the view does not show, such as a listener that failed."""
    logger = logging.Logger("milvaion_worker", logging.WARNING)
    logger.addHandler(_UnlessShown())
    return logger
