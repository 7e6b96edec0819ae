"""Passes on a job's newest checkpoint and progress, however often the job sets them."""

import threading
import time
from collections.abc import Callable
from math import inf

from milvaion_worker.jobs.running.job_log import JobLog, Update
from milvaion_worker.jobs.running.this_process import OWN_THREAD

_INTERVAL = 0.1

CallLater = Callable[[float, Callable[[], object]], None]


class Throttle:
    """Sends the first update at once, and then the newest one after each interval."""

    def __init__(self, log: JobLog, call_later: CallLater | None = None) -> None:
        """Without `call_later`, a thread does the waiting."""
        self._log = log
        self._call_later = call_later or self._call_in_thread
        self._newest: Update | None = None
        self._sent: Update | None = None
        self._send_at = -inf
        self._is_flush_planned = False
        self._timer: threading.Timer | None = None

    def put(self, update: Update) -> None:
        self._newest = update
        if time.monotonic() >= self._send_at:
            self.flush()
        elif not self._is_flush_planned:  # The job may not call again for an hour.
            self._is_flush_planned = True
            self._call_later(self._send_at - time.monotonic(), self.flush)

    def flush(self) -> None:
        if not self._log.is_open:  # Checked before the lock, which a fork may have left held.
            return
        with self._log.lock:
            # The timer goes first, so that an update that comes from now on starts another.
            timer, self._timer, self._is_flush_planned = self._timer, None, False
            if timer:
                timer.cancel()
            if (update := self._newest) and update is not self._sent:
                self._send_at = time.monotonic() + _INTERVAL
                self._log.send(update)
                self._sent = update  # Only now, since an abort can be raised at any line.

    def _call_in_thread(self, delay: float, function: Callable[[], object]) -> None:
        self._timer = timer = threading.Timer(delay, function)
        timer.name, timer.daemon = OWN_THREAD, True
        try:
            timer.start()
        except RuntimeError:  # The system grants no more threads.
            function()
