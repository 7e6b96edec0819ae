"""Passes on a job's newest checkpoint and progress, however often the job sets them."""

import threading
import time
from math import inf

from milvaion_worker.jobs.running.job_log import JobLog, Update
from milvaion_worker.jobs.running.this_process import OWN_THREAD

_INTERVAL = 0.1


class Throttle:
    """Sends the first update at once, and then the newest one after each interval."""

    def __init__(self, log: JobLog) -> None:
        self._log = log
        self._newest: Update | None = None
        self._sent: Update | None = None
        self._send_at = -inf
        self._timer: threading.Timer | None = None

    def put(self, update: Update) -> None:
        self._newest = update
        if time.monotonic() >= self._send_at:
            self.flush()
        elif self._timer is None:
            self._flush_later()

    def flush(self) -> None:
        if not self._log.is_open:  # Checked before the lock, which a fork may have left held.
            return
        with self._log.lock:
            # The timer goes first, so that an update that comes from now on starts another.
            timer, self._timer = self._timer, None
            if timer:
                timer.cancel()
            if (update := self._newest) and update is not self._sent:
                self._send_at = time.monotonic() + _INTERVAL
                self._log.send(update)
                self._sent = update  # Only now, since an abort can be raised at any line.

    def _flush_later(self) -> None:
        """The job may not call again for an hour. The thread ends once the update is sent."""
        self._timer = timer = threading.Timer(self._send_at - time.monotonic(), self.flush)
        timer.name, timer.daemon = OWN_THREAD, True
        try:
            timer.start()
        except RuntimeError:  # The system grants no more threads.
            self.flush()
