"""All the lines and permits of an instance, and which held jobs it keeps."""

import asyncio
import itertools
import random
import time
from collections.abc import Callable
from functools import partial
from math import inf
from typing import TYPE_CHECKING

from milvaion_worker.jobs.registration.app import Job
from milvaion_worker.jobs.registration.limits import JobLimit
from milvaion_worker.runtime.attempt.slots import Slots
from milvaion_worker.runtime.limits import waits
from milvaion_worker.runtime.limits.line import Line, Waiter
from milvaion_worker.runtime.limits.record import Answer
from milvaion_worker.runtime.records.client import RecordClient
from milvaion_worker.transports.interface import Logger, Transport

if TYPE_CHECKING:
    from milvaion_worker.runtime.limits.permit import Permit

MOST_KEPT = 400
"""Held jobs that an instance keeps. Other waiting jobs need the rest of a transport's messages."""
FEWEST_KEPT = 50
"""Jobs that each line keeps whatever their turn, to take a place if the jobs ahead are late."""


class Limiter:
    """No place is granted until `open` is called."""

    def __init__(
        self,
        instance_id: str,
        lease: float,
        records: RecordClient,
        slots: Slots,
        transport: Transport,
        logger: Logger,
        wall_clock: Callable[[], float] = time.time,
        roll: Callable[[], float] = random.random,
    ) -> None:
        self.lease = lease
        self.records = records
        self.slots = slots
        self.is_open = False
        self.on_held: Callable[[Job, JobLimit], None] = lambda _job, _limit: None
        self.permits: dict[Permit, None] = {}
        """The permits that have a place, and so need renewing."""
        self._transport = transport
        self._logger = logger
        self._wall_clock = wall_clock
        self._roll = roll
        self._loop = asyncio.get_running_loop()
        self._place_ids = (f"{instance_id[-8:]}:{number}" for number in itertools.count())
        self._lines: dict[str, Line] = {}
        self._kept: dict[Waiter, None] = {}
        self._last_arrival = self._last_return_at = -inf
        self._closed_at = -inf
        self._opening: asyncio.TimerHandle | None = None
        self._has_warned = False

    def close(self) -> None:
        """Stop granting places, since Redis is or was away and may have lost those in use."""
        if self._opening:
            self._opening.cancel()
        if self.is_open or self._opening or self._closed_at == -inf:
            self._closed_at = self._loop.time()
        self.is_open, self._opening = False, None

    def open(self) -> None:
        """Grant places. After an outage, wait first until each job has renewed its own or ended."""
        if (opens_at := self._closed_at + self.lease) > self._loop.time():
            self._opening = self._loop.call_at(opens_at, self._open_now)
        else:
            self._open_now()

    def renew(self) -> None:
        for permit in list(self.permits):
            permit.renew()
        is_cut_off = (
            not self.records.is_available and self._loop.time() > self._closed_at + self.lease
        )
        if is_cut_off and self._can_postpone:
            # Another instance may still reach Redis.
            for waiter in list(self._kept):
                self._evict(waiter)

    def wake(self, record: str, *, soon: bool = False) -> None:
        if line := self._lines.get(record):
            if soon:
                line.wake_soon()
            else:
                line.wake()

    def wake_all(self) -> None:
        for line in list(self._lines.values()):
            line.wake()

    def time_of_arrival(self) -> float:
        """A Unix time. Lines are ordered by its milliseconds, so no two are the same."""
        self._last_arrival = max(self._wall_clock(), self._last_arrival + 0.001)
        return self._last_arrival

    def new_place_id(self) -> str:
        return next(self._place_ids)

    def join(self, waiter: Waiter) -> None:
        if (record := waiter.place.record) not in self._lines:
            self._lines[record] = Line(self, on_empty=partial(self._lines.pop, record))
        self._lines[record].join(waiter)

    def leave(self, waiter: Waiter) -> None:
        self._lines[waiter.place.record].leave(waiter)

    def forget(self, waiter: Waiter) -> None:
        self._kept.pop(waiter, None)

    def hold(self, waiter: Waiter, line: Line, answer: Answer | None) -> None:
        """A job got no place at its first try. It waits here, or it is sent to the broker."""
        now, wait, held_for = self._loop.time(), 0.0, self._time_held(waiter)
        if answer:
            is_rate = bool(waiter.place.limit.period)
            wait = waits.time_to_wait(answer, is_rate=is_rate, held_for=held_for, roll=self._roll())
        else:
            self._warn_of_outage()
        waiter.is_held, waiter.needed_at = True, now + wait
        self._kept[waiter] = None
        is_first = waiter is line.first()
        waiter.on_held(answer is not None, is_first)
        if not self._can_postpone:
            return
        is_surplus = len(line.waiters) > FEWEST_KEPT and not is_first
        if is_surplus and waits.is_worth_postponing(wait, held_for):
            self._postpone(waiter, until=now + wait)
        elif len(self._kept) > MOST_KEPT:
            self._evict(self._least_needed())

    @property
    def _can_postpone(self) -> bool:
        return self._transport.is_scheduler_remote and not self._transport.holds_retries

    def _least_needed(self) -> Waiter:
        """A job whose turn is far off, or else the last of the longest line."""
        now = self._loop.time()
        lasts = (
            (last.needed_at if last.is_far_from_turn(now) else -inf, len(line.waiters), last)
            for line in self._lines.values()
            if (last := next((each for each in reversed(line.waiters) if each.is_held), None))
        )
        return max(lasts, key=lambda entry: entry[:2])[-1]

    def _evict(self, waiter: Waiter) -> None:
        now, until = self._loop.time(), waiter.needed_at
        if not waiter.is_far_from_turn(now):  # Only a backoff keeps it from coming right back.
            self._last_return_at = max(self._last_return_at, now) + 1 / waits.RETURNS_PER_SECOND
            wait = max(
                waits.SHORTEST_WAIT, waits.backoff(self._time_held(waiter) / 4, self._roll())
            )
            until = max(until, self._last_return_at, now + wait)
        self._postpone(waiter, until)

    def _postpone(self, waiter: Waiter, until: float) -> None:
        if not waiter.is_gone:
            self.leave(waiter)
            waiter.on_postponed(until)

    def _time_held(self, waiter: Waiter) -> float:
        return max(0.0, self._wall_clock() - waiter.held_since / 1000)

    def _open_now(self) -> None:
        self.is_open, self._opening, self._has_warned = True, None, False
        self.wake_all()

    def _warn_of_outage(self) -> None:
        if not self._has_warned:
            self._has_warned = True
            self._logger.warning(
                "Jobs with a rate_limit or a concurrency_limit wait until Redis can count them "
                "again. Other jobs run."
            )
