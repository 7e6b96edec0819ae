"""A forked job does not run the app's exit hooks, which would send what a library has buffered."""

import atexit
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue

from milvaion_worker.jobs.running.this_process import this_process


class Flusher:
    def __init__(self, flush: Callable[[], object], timeout: float) -> None:
        self._flush = flush
        self._timeout = timeout
        self._requests: SimpleQueue[threading.Event] | None = None

    def after_job(self) -> None:
        if this_process.is_shared:
            self._flush_in_background()
        elif this_process.runs_only_jobs:
            self._flush_and_wait()

    def _flush_and_wait(self) -> None:
        """In a thread, since a library may ignore its own timeout if its server is silent."""
        _start_thread(self._flush).join(self._timeout)

    def _flush_in_background(self) -> threading.Event:
        """A job that waited would hold up its neighbours on the event loop."""
        if not self._requests:
            self._requests = requests = SimpleQueue[threading.Event]()
            _start_thread(lambda: self._keep_flushing(requests))
            # Through the same thread, since Python 3.12 starts none once it is exiting.
            atexit.register(lambda: self._flush_in_background().wait(self._timeout))
        self._requests.put(flushed := threading.Event())
        return flushed

    def _keep_flushing(self, requests: SimpleQueue[threading.Event]) -> None:
        while True:
            served = [requests.get() for _ in range(max(1, requests.qsize()))]
            with suppress(Exception):  # The next job's flush tries again.
                self._flush()
            for flushed in served:
                flushed.set()


def _start_thread(work: Callable[[], object]) -> threading.Thread:
    thread = threading.Thread(target=work, name="milvaion-flush", daemon=True)
    thread.start()
    return thread
