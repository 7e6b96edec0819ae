"""Decides which waiting job runs next."""

import asyncio
from collections import Counter
from collections.abc import Callable
from typing import Any

from milvaion_worker.jobs.app import Job

Grant = asyncio.Future[None]


class Slots:
    """Job names take turns, and the jobs of one name go in order."""

    def __init__(self, capacity: int, on_change: Callable[[int], None]) -> None:
        self.running = 0
        self.none_running = asyncio.Event()
        self.none_running.set()
        self._capacity = capacity
        self._on_change = on_change
        self._blocked = 0
        self._taken_by: Counter[Job] = Counter()
        self._lines: dict[Job, dict[Grant, None]] = {}
        self._loners: dict[Grant, Job] = {}
        """Jobs that must run alone. Nothing else starts until they have."""

    @property
    def is_idle(self) -> bool:
        return not (self.running or self._lines or self._loners)

    def request(self, job: Job, *, alone: bool = False) -> Grant:
        """The future is done once the slot is the caller's. Either way, `leave` must follow."""
        grant: Grant = asyncio.get_running_loop().create_future()
        if alone:
            self._loners[grant] = job
        else:
            self._lines.setdefault(job, {})[grant] = None
        self._hand_out()
        return grant

    def leave(self, job: Job, grant: Grant) -> None:
        is_loner = self._loners.pop(grant, None)
        if grant.done():
            self._count(job, -1)
        elif not is_loner:
            del self._lines[job][grant]
            if not self._lines[job]:
                del self._lines[job]
        self._hand_out()

    def block(self, job: Job, until: asyncio.Future[Any]) -> None:
        """Keep a slot for a handler that runs on although its attempt is over."""

        def count(change: int) -> None:
            self._blocked += change
            self._taken_by[job] += change
            self._hand_out()

        count(+1)
        until.add_done_callback(lambda _: count(-1))

    def close(self) -> None:
        self._capacity = 0

    def _hand_out(self) -> None:
        if self._loners:
            if self._capacity and not self.running:
                grant, loner = next(iter(self._loners.items()))
                self._count(loner, +1)
                grant.set_result(None)
            return
        while self.running + self._blocked < self._capacity and (job := self._next_in_turn()):
            line = self._lines.pop(job)
            grant = next(iter(line))
            del line[grant]
            if line:
                self._lines[job] = line
            self._count(job, +1)
            grant.set_result(None)

    def _next_in_turn(self) -> Job | None:
        return next((job for job in self._lines if self._taken_by[job] < job.max_parallel), None)

    def _count(self, job: Job, change: int) -> None:
        self.running += change
        self._taken_by[job] += change
        if self.running:
            self.none_running.clear()
        else:
            self.none_running.set()
        self._on_change(self.running)
