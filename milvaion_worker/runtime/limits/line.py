"""The jobs of this instance that want a place of one limit. Only the first keeps asking Redis."""

import asyncio
from bisect import insort
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import inf
from typing import TYPE_CHECKING

from milvaion_worker.runtime.limits import waits
from milvaion_worker.runtime.limits.record import Answer
from milvaion_worker.runtime.records.client import Reply

if TYPE_CHECKING:
    from milvaion_worker.runtime.limits.limiter import Limiter
    from milvaion_worker.runtime.limits.permit import Place

_PATIENCE = 0.2
"""How long a free place is left to another instance's contender, which may have died."""
_PAUSE_AFTER_REFUSAL = 1.0
HANDICAP_WITHOUT_SLOT = 300_000
"""Milliseconds. A contender that would only sit on the place lets those with a slot go first."""


@dataclass(eq=False)
class Waiter:
    place: "Place"
    job_id: str
    held_since: int
    """Unix milliseconds, by which the line is ordered."""
    has_slot: Callable[[], bool]
    on_granted: Callable[[], None]
    on_held: Callable[[bool], None]
    """Its argument says whether Redis has answered."""
    on_postponed: Callable[[float], None]
    is_asking: bool = False
    is_held: bool = False
    is_gone: bool = False
    needed_at: float = -inf
    """Before this time, it could as well wait in the broker."""


class Line:
    def __init__(self, limiter: "Limiter", on_empty: Callable[[], object]) -> None:
        self.waiters: list[Waiter] = []
        self._limiter = limiter
        self._on_empty = on_empty
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None
        self._free_since = inf
        self._is_answer_stale = False

    def join(self, waiter: Waiter) -> None:
        insort(self.waiters, waiter, key=lambda each: each.held_since)
        self._ask(waiter)

    def leave(self, waiter: Waiter) -> None:
        was_first = waiter is self.waiters[0]
        self._remove(waiter)
        if was_first:
            self.wake()

    def wake(self, places: int = 1) -> None:
        """So many places may be free."""
        for waiter in self.waiters[:places]:
            if waiter.is_asking:
                self._is_answer_stale = True
            elif not waiter.is_gone:
                self._ask(waiter)

    def _remove(self, waiter: Waiter) -> None:
        waiter.is_gone = True
        self.waiters.remove(waiter)
        self._limiter.forget(waiter)
        if not self.waiters:
            self._wake_in(inf)
            self._on_empty()

    def _ask(self, waiter: Waiter) -> None:
        place, now, priority = waiter.place, self._loop.time(), 0
        if waiter is self.waiters[0]:
            priority = waiter.held_since + (0 if waiter.has_slot() else HANDICAP_WITHOUT_SLOT)
        on_answer = partial(self._on_answer, waiter, now, bool(priority))
        waiter.is_asking = True
        if self._limiter.is_open:
            insists = bool(priority) and now >= self._free_since + _PATIENCE
            front = waits.FRONT + (0 if place.limit.period else place.limit.amount)
            place.take(waiter.job_id, waiter.held_since, priority, insists, front, on_answer)
        else:
            self._loop.call_soon(on_answer, None)

    def _on_answer(
        self, waiter: Waiter, asked_at: float, is_contender: bool, reply: Reply | None
    ) -> None:
        waiter.is_asking = False
        if waiter.is_gone:  # Its permit has given up whatever place this granted.
            return
        if reply and not self._limiter.is_open:  # A new connection has sent the request again.
            waiter.place.give_up(has_started=False)
        answer = Answer(*reply) if reply and self._limiter.is_open else None
        if answer:
            self._free_since = min(self._free_since, self._loop.time()) if answer.free else inf
        if answer and answer.is_granted:
            waiter.place.leased_at = asked_at
            self._remove(waiter)
            waiter.on_granted()
            self._wake_idle(max(1, answer.free))
            return
        if not waiter.is_held:
            self._limiter.hold(waiter, self, answer)
        if self.waiters and waiter is self.waiters[0]:
            self._plan_next_ask(answer, is_contender)

    def _wake_idle(self, places: int) -> None:
        """The answers that are under way are as new as the one that found the places."""
        for waiter in self.waiters[:places]:
            if not (waiter.is_asking or waiter.is_gone):
                self._ask(waiter)

    def _plan_next_ask(self, answer: Answer | None, is_contender: bool) -> None:
        is_stale, self._is_answer_stale = self._is_answer_stale, False
        if not answer:  # A limiter that is closed wakes its lines when it opens.
            self._wake_in(_PAUSE_AFTER_REFUSAL if self._limiter.is_open else inf)
        elif is_stale or not is_contender:
            self.wake()
        else:
            self._wake_in(_PATIENCE if answer.free else answer.free_in / 1000)

    def _wake_in(self, delay: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = self._loop.call_later(delay, self.wake) if delay < inf else None
