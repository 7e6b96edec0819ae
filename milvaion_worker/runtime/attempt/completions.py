"""Gathers the jobs that complete in quick succession, so that they are reported together.

Their statuses, confirms and acks, and the deliveries that those make room for, then come in
batches. That takes the worker and the broker far less CPU time than one job at a time.
"""

import asyncio
import math
from collections.abc import Callable

from milvaion_worker.runtime.attempt.slots import Slots

_INTERVAL = 0.025
"""Milvaion itself gathers statuses for 0.1 s."""


class Completions:
    def __init__(self, slots: Slots) -> None:
        self._slots = slots
        self._reports: list[Callable[[], None]] = []
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None
        self._flushed_at = -math.inf

    def add(self, report: Callable[[], None]) -> None:
        """It is called at once, unless a batch has just gone and other jobs can join the next."""
        self._reports.append(report)
        due_at = self._flushed_at + _INTERVAL
        if self._slots.is_idle or self._loop.time() >= due_at:
            self._flush()
        elif not self._timer:
            self._timer = self._loop.call_at(due_at, self._flush)

    def _flush(self) -> None:
        if self._timer:
            self._timer.cancel()
        reports, self._reports, self._timer = self._reports, [], None
        self._flushed_at = self._loop.time()
        for report in reports:
            report()
