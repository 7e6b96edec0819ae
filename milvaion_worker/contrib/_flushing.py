"""A forked job does not run the app's exit hooks, which would send what a library has buffered."""

import atexit
import threading
from collections.abc import Callable
from contextlib import suppress

from milvaion_worker.jobs.running.this_process import this_process


class Flusher:
    def __init__(self, flush: Callable[[], object], timeout: float) -> None:
        self._flush = flush
        self._timeout = timeout
        self._flush_requested: threading.Event | None = None

    def after_job(self) -> None:
        if this_process.is_shared:
            self._flush_in_background()
        elif this_process.runs_only_jobs:
            self._flush_and_wait()

    def _flush_and_wait(self) -> None:
        """In a thread, since a library may ignore its own timeout if its server is silent."""
        _start_thread(self._flush).join(self._timeout)

    def _flush_in_background(self) -> None:
        """A job that waited would hold up its neighbours on the event loop."""
        if not self._flush_requested:
            self._flush_requested = requested = threading.Event()
            _start_thread(lambda: self._keep_flushing(requested))
            atexit.register(self._flush_and_wait)
        self._flush_requested.set()

    def _keep_flushing(self, requested: threading.Event) -> None:
        while requested.wait():
            requested.clear()
            with suppress(Exception):  # The next job's flush tries again.
                self._flush()


def _start_thread(work: Callable[[], object]) -> threading.Thread:
    thread = threading.Thread(target=work, name="milvaion-flush", daemon=True)
    thread.start()
    return thread
