"""The record of one limit, in memory. record.lua describes it, and does the same in Redis."""

from bisect import bisect_left, insort
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from milvaion_worker.runtime.records.client import Reply

_TURNS = 32
_LAPSES_PER_CALL = 20
_KEEP_IN_LINE = 15 * 60 * 1000
"""Longer than the ten minutes after which an instance publishes a held job anew, to ask again."""

UNKNOWN = -1


class Take(NamedTuple):
    """The arguments of `take`. Times are milliseconds."""

    place: str
    job: str
    amount: int
    period: int
    lease: int
    held_since: int
    priority: int
    """The job leaves a free place to each contender whose priority is a lower number."""
    contends: int = 0
    """If 1, the job becomes a contender."""
    skips_ahead: int = 0
    """If 1, the job passes the contenders ahead of it, which may have died."""
    front: int = 0
    """How many jobs count as the front of the line."""


class Answer(NamedTuple):
    """The reply to `take`. Times are milliseconds from now."""

    is_granted: int
    free: int
    """The places that are left. If the job got none of them, they are other contenders'."""
    free_in: int = 0
    """Until a place can lapse."""
    behind: int = 0
    """How many turns the job is behind the front of the line.

    A concurrency limit's turns are hard to foresee. So a job behind its front waits as if it were
    half-way to the end. By their own turns, those just behind the front would come back again and
    again. By the last turn, they would all come back together, and leave places unused until then.
    """
    front_in: int = 0
    """How long those turns may take. `UNKNOWN` if no job has ended yet to show the pace."""


class _Section:
    """Ids in the order of their times."""

    def __init__(self) -> None:
        self.times: dict[str, int] = {}
        self.order: list[tuple[int, str]] = []

    def __len__(self) -> int:
        return len(self.order)

    def put(self, name: str, time: int) -> None:
        self.remove(name)
        self.times[name] = time
        insort(self.order, (time, name))

    def remove(self, name: str) -> bool:
        with suppress(KeyError):
            del self.order[self.rank(name)], self.times[name]
            return True
        return False

    def rank(self, name: str) -> int:
        return bisect_left(self.order, (self.times[name], name))

    def before(self, time: int) -> list[str]:
        return [name for _, name in self.order[: bisect_left(self.order, (time, ""))]]


class LimitRecord:
    _now: int
    _announce: Callable[[], object]

    def __init__(self) -> None:
        self.expires_at = 0
        self.places, self.contenders, self.line = _Section(), _Section(), _Section()
        self._expected, self._turns = _Section(), _Section()

    def apply(self, now: int, announce: Callable[[], object], *arguments: Any) -> Reply:
        self._now, self._announce = now, announce
        verb, *rest = arguments
        reply = list(getattr(self, verb)(*rest) or ())
        if not (self.places or self.line or self._turns):
            self.expires_at = 0
        return reply

    def take(self, *arguments: Any) -> Answer:
        """Lease a place, or put the job in line."""
        take = Take(*arguments)
        place, job, amount, period, lease, held_since, priority, contends, skips_ahead, front = take
        self._prune()
        self.places.remove(place)
        self.contenders.remove(job)
        free, ahead = amount - len(self.places), self.contenders.before(priority)
        if free > len(ahead) or (free > 0 and skips_ahead):
            for passed in ahead if free <= len(ahead) else ():
                self.contenders.remove(passed)
            self.keep(place, lease + period)
            self.leave(job)
            return Answer(1, free - 1)
        self._put_until(self._expected, job, _KEEP_IN_LINE)
        self.line.put(job, held_since)
        if contends:
            self.contenders.put(job, priority)
        behind = self.line.rank(job) - front
        if behind > 0 and not period:
            behind = (behind + len(self.line) - 1 - front) // 2
        free_in = 0 if free > 0 else self._time_until_free(-free, period)
        return Answer(0, max(free, 0), free_in, behind, self._time_for(behind, amount, period))

    def keep(self, place: str, duration: int, priority: int = 0) -> Reply:
        """Say how many contenders are ahead. This also writes a place again that Redis has lost."""
        self._put_until(self.places, place, duration)
        return [len(self.contenders.before(priority))]

    def release(self, place: str) -> None:
        if not self.places.remove(place):
            return
        if not self.line:
            self._turns = _Section()
        else:
            self._turns.put(place, self._now)
            if len(self._turns) > _TURNS:
                self._turns.remove(self._turns.order[0][1])
        if self.contenders:
            self._announce()

    def step_back(self, job: str, duration: int, held_since: int | None = None) -> None:
        """The job leaves its instance, and stays in line for so long.

        `held_since` puts it back into the line, which it has left if it was given a place.
        """
        self.contenders.remove(job)
        if held_since is not None:
            self.line.put(job, held_since)
        if job in self.line.times:
            self._put_until(self._expected, job, duration)

    def find(self, job: str) -> Reply:
        """Say since when the job has been held, if it is in line."""
        return [self.line.times[job]] if job in self.line.times else []

    def leave(self, job: str) -> None:
        for section in (self.contenders, self.line, self._expected):
            section.remove(job)

    def _put_until(self, section: _Section, name: str, duration: int) -> None:
        section.put(name, self._now + duration)
        self.expires_at = max(self.expires_at, self._now + duration)

    def _prune(self) -> None:
        for place in self.places.before(self._now + 1):
            self.places.remove(place)
        for job in self._expected.before(self._now)[:_LAPSES_PER_CALL]:
            self.leave(job)

    def _time_until_free(self, rank: int, period: int) -> int:
        """A rate's place whose job has yet to start is free after a period at the earliest."""
        left = self.places.order[rank][0] - self._now
        return min(left, period) if period else left

    def _time_for(self, turns: int, amount: int, period: int) -> int:
        if turns <= 0:
            return 0
        if period:
            rounds, rank = turns // amount, turns % amount + len(self.places) - amount
            return rounds * period + (0 if rank < 0 else self._time_until_free(rank, period))
        if not self._turns:
            return UNKNOWN
        return turns * (self._now - self._turns.order[0][0]) // len(self._turns)
