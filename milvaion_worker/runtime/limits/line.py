"""The jobs of this instance that want a place of one limit. Only the first keeps asking Redis."""

import asyncio
from bisect import insort
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import islice
from math import inf
from typing import TYPE_CHECKING

from milvaion_worker.runtime.limits import waits
from milvaion_worker.runtime.limits.record import Answer
from milvaion_worker.runtime.records.client import Reply

if TYPE_CHECKING:
    from milvaion_worker.runtime.limits.limiter import Limiter
    from milvaion_worker.runtime.limits.permit import Place

_TIME_FOR_CONTENDER = 0.2
"""How long a free place is left to another instance's contender, which may have died."""
_PAUSE_AFTER_REFUSAL = 1.0
_LOOK_AHEAD = 200
HANDICAP_WITHOUT_SLOT = 300_000
"""Milliseconds. A job that would only sit on the place lets those with a slot go first."""


@dataclass(eq=False)
class Waiter:
    place: "Place"
    job_id: str
    held_since: int
    """Unix milliseconds, by which the line is ordered."""
    has_slot: Callable[[], bool]
    on_granted: Callable[[], None]
    on_held: Callable[[bool, bool], None]
    """Its arguments say whether Redis has answered, and whether the job is first in this line."""
    on_postponed: Callable[[float], None]
    is_asking: bool = False
    is_held: bool = False
    is_gone: bool = False
    needed_at: float = -inf
    """Before this time, the job could as well wait in the broker."""

    @property
    def priority(self) -> int:
        return self.held_since + (0 if self.has_slot() else HANDICAP_WITHOUT_SLOT)

    def is_far_from_turn(self, now: float) -> bool:
        """Never true in a concurrency limit, whose turns cannot be foreseen."""
        return bool(self.place.limit.period) and self.needed_at > now + waits.SHORTEST_WAIT


class Line:
    def __init__(self, limiter: "Limiter", on_empty: Callable[[], object]) -> None:
        self.waiters: list[Waiter] = []
        self._limiter = limiter
        self._on_empty = on_empty
        self._loop = asyncio.get_running_loop()
        self._contender: Waiter | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._free_since = inf
        self._is_answer_stale = False

    def join(self, waiter: Waiter) -> None:
        insort(self.waiters, waiter, key=lambda each: each.held_since)
        self._ask(waiter, contends=waiter is self.first())

    def leave(self, waiter: Waiter) -> None:
        self._remove(waiter)
        if not self._contender:
            self.wake_soon()

    def wake_soon(self) -> None:
        """Not at once, or jobs that leave together would each ask for a place on their way out."""
        self._loop.call_soon(self.wake)

    def wake(self) -> None:
        """A place may be free, or another job may have become the first."""
        if not self.waiters:
            return
        if (first := self.first()).is_asking:
            self._contender, self._is_answer_stale = first, True
        else:
            self._ask(first, contends=True)

    def first(self) -> Waiter:
        """Jobs of several names can share a limit, and a slot may be free for only some."""
        with_slot = (each for each in islice(self.waiters, _LOOK_AHEAD) if each.has_slot())
        return next(with_slot, self.waiters[0])

    def _remove(self, waiter: Waiter) -> None:
        waiter.is_gone = True
        self.waiters.remove(waiter)
        self._limiter.forget(waiter)
        if waiter is self._contender:
            self._contender = None
        if not self.waiters:
            self._wake_in(inf)
            self._on_empty()

    def _ask(self, waiter: Waiter, *, contends: bool) -> None:
        now = self._loop.time()
        if contends:
            self._contender, self._is_answer_stale = waiter, False
        waiter.is_asking = True
        on_answer = partial(self._on_answer, waiter, now)
        if self._limiter.is_open:
            skips_ahead = contends and now >= self._free_since + _TIME_FOR_CONTENDER
            waiter.place.take(waiter, on_answer, contends=contends, skips_ahead=skips_ahead)
        else:
            self._loop.call_soon(on_answer, None)

    def _on_answer(self, waiter: Waiter, asked_at: float, reply: Reply | None) -> None:
        waiter.is_asking = False
        answer = Answer(*reply) if reply else None
        # A new connection may have sent the request again, while the limiter is still closed.
        if answer and (waiter.is_gone or not self._limiter.is_open):
            if answer.is_granted:
                waiter.place.give_up(has_started=False)
            answer = None
        if waiter.is_gone:
            return
        if answer:
            self._free_since = min(self._free_since, self._loop.time()) if answer.free else inf
        if answer and answer.is_granted:
            waiter.place.leased_at = asked_at
            self._remove(waiter)
            waiter.on_granted()
            self._offer(answer.free)
            return
        if not waiter.is_held:
            self._limiter.hold(waiter, self, answer)
        if waiter is self._contender:
            self._plan_next_ask(answer)

    def _offer(self, places: int) -> None:
        """Several jobs ask at once, or a line would move by only one job for each round trip."""
        if not self._contender or (places and not self._contender.is_asking):
            self.wake()
        for waiter in self.waiters[:places]:
            if not waiter.is_asking:
                self._ask(waiter, contends=False)

    def _plan_next_ask(self, answer: Answer | None) -> None:
        if not answer:  # A limiter that is closed wakes its lines when it opens.
            self._wake_in(_PAUSE_AFTER_REFUSAL if self._limiter.is_open else inf)
        elif self._is_answer_stale:
            self.wake()
        else:
            self._wake_in(_TIME_FOR_CONTENDER if answer.free else answer.free_in / 1000)

    def _wake_in(self, delay: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = self._loop.call_later(delay, self.wake) if delay < inf else None
