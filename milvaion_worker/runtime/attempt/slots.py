"""Decides which waiting job runs next."""

import asyncio
import math
from collections import Counter
from collections.abc import Callable
from typing import Any

from milvaion_worker.jobs.registration.app import Job

Grant = asyncio.Future[None]


class Slots:
    """A preferred job name goes first, equal ones take turns, and each name keeps its order."""

    def __init__(self, capacity: int, on_change: Callable[[int], None]) -> None:
        self.running = 0
        self.none_running = asyncio.Event()
        self.none_running.set()
        self.on_grants_spent: Callable[[], None] = lambda: None
        self._capacity = capacity
        self._grants_left = math.inf
        self._on_change = on_change
        self._blocked = 0
        self._taken_by: Counter[Job] = Counter()
        self._queues: dict[Job, dict[Grant, None]] = {}
        self._exclusive: dict[Grant, Job] = {}
        """Jobs that must run alone. Nothing else starts until they have."""

    @property
    def is_idle(self) -> bool:
        return not (self.running or self._queues or self._exclusive)

    def has_room_for(self, job: Job) -> bool:
        is_full = self.running + self._blocked >= self._capacity
        return not is_full and self._taken_by[job] < job.max_parallel

    def request(self, job: Job, *, exclusive: bool = False) -> Grant:
        """The future is done once the slot is the caller's. Either way, `leave` must follow."""
        grant: Grant = asyncio.get_running_loop().create_future()
        if exclusive:
            self._exclusive[grant] = job
        else:
            self._queues.setdefault(job, {})[grant] = None
        self._hand_out()
        return grant

    def leave(self, job: Job, grant: Grant) -> None:
        is_exclusive = self._exclusive.pop(grant, None)
        if grant.done():
            self._count(job, -1)
        elif not is_exclusive:
            del self._queues[job][grant]
            if not self._queues[job]:
                del self._queues[job]
        self._hand_out()

    def block(self, job: Job, until: asyncio.Future[Any]) -> None:
        """Keep a slot for a handler that runs on although its attempt is over."""

        def count(change: int) -> None:
            self._blocked += change
            self._taken_by[job] += change
            self._hand_out()

        count(+1)
        until.add_done_callback(lambda _: count(-1))

    def limit_grants(self, grants: int) -> None:
        """Give out only so many more. `on_grants_spent` is called when the last is returned."""
        self._grants_left = grants
        self._hand_out()

    def close(self) -> None:
        self._capacity = 0

    def _hand_out(self) -> None:
        while self._capacity and self._grants_left and (chosen := self._choose()):
            job, grant = chosen
            self._grants_left -= 1
            self._count(job, +1)
            grant.set_result(None)
        if not (self._grants_left or self.running):
            self.on_grants_spent()

    def _choose(self) -> tuple[Job, Grant] | None:
        if self._exclusive:
            grant, job = next(iter(self._exclusive.items()))
            return None if self.running else (job, grant)
        with_room = filter(self.has_room_for, self._queues)
        if not (first := min(with_room, key=lambda job: job.rank or 0, default=None)):
            return None
        queue = self._queues.pop(first)
        grant = next(iter(queue))
        del queue[grant]
        if queue:
            self._queues[first] = queue  # At the back now.
        return first, grant

    def _count(self, job: Job, change: int) -> None:
        self.running += change
        self._taken_by[job] += change
        if self.running:
            self.none_running.clear()
        else:
            self.none_running.set()
        self._on_change(self.running)
