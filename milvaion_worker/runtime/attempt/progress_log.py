"""Writes a job's progress to its log, less often the longer the job has run."""

import asyncio
from collections.abc import Callable
from typing import NamedTuple

from milvaion_worker.jobs.running.job_log import ProgressMade


class Pace(NamedTuple):
    shortest: float
    share_of_age: float
    longest: float

    def interval(self, age: float) -> float:
        return min(max(self.shortest, self.share_of_age * age), self.longest)


REMOTE_PACE = Pace(1, 0.1, 300)
"""Milvaion stores each entry, and its dashboard lists them all."""
EMBEDDED_PACE = Pace(0.1, 0.01, 10)


class ProgressLog:
    def __init__(self, write: Callable[[ProgressMade], None], pace: Pace) -> None:
        self._write = write
        self._pace = pace
        self._first_at: float | None = None
        self.newest: ProgressMade | None = None
        self._written: ProgressMade | None = None
        self._timer: asyncio.TimerHandle | None = None

    def put(self, progress: ProgressMade) -> None:
        self.newest = progress
        if not self._timer:
            self._write_and_pause()

    def flush(self) -> bool:
        """Write the newest value now, and say whether it was new."""
        if self._timer:
            self._timer.cancel()
            self._timer = None
        if self.newest is None or self.newest == self._written:
            return False
        self._written = self.newest
        self._write(self.newest)
        return True

    def _write_and_pause(self) -> None:
        if self.flush():
            loop = asyncio.get_running_loop()
            if self._first_at is None:
                self._first_at = loop.time()
            interval = self._pace.interval(loop.time() - self._first_at)
            self._timer = loop.call_later(interval, self._write_and_pause)
