"""One attempt's places, of which it needs one of each of its job's limits."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from math import ceil, inf
from typing import TYPE_CHECKING, NamedTuple

from milvaion_worker.jobs.data.decoding import UnfitData
from milvaion_worker.jobs.registration.app import Job
from milvaion_worker.jobs.registration.limits import JobLimit
from milvaion_worker.protocol.incoming import JobMessage
from milvaion_worker.runtime.limits import waits
from milvaion_worker.runtime.limits.line import HANDICAP_WITHOUT_SLOT, Waiter
from milvaion_worker.runtime.limits.record import Take
from milvaion_worker.runtime.records.client import Call, Reply, Request

if TYPE_CHECKING:
    from milvaion_worker.runtime.limits.limiter import Limiter

_STOP_AT_SHARE, _KILL_AT_SHARE = 0.7, 0.85
"""Shares of a lease. Two renewals are due before the stop, and the kill comes before the lapse."""
_MARGIN_SHARE, _LONGEST_MARGIN = 0.03, 0.1
"""Of a rate's period. A job's first line can run a little after the job has said that it starts."""
_LATENESS_ALLOWED = 60.0
"""Seconds by which a job may come back late from the broker and still have its turn."""
_TIMES_TO_GIVE_WAY = 2
"""How often the first job in a rate's line gives up its concurrency place before it keeps it."""


class Permitted(NamedTuple):
    """The attempt has all its places. Each renewal sends this again, with later deadlines."""

    stop_at: float
    kill_at: float


class Held(NamedTuple):
    limit: JobLimit
    is_redis_away: bool


class Postponed(NamedTuple):
    """The job should wait in the broker."""

    until: float


Event = Permitted | Held | Postponed

_YIELDED = Permitted(stop_at=-inf, kill_at=-inf)
"""Deadlines in the past make an attempt that has not started give up its places and ask again."""


class Place:
    def __init__(self, limiter: "Limiter", limit: JobLimit, record: str) -> None:
        self.limit = limit
        self.record = record
        self.leased_at = inf
        """Redis began the lease at some time after this, however late its answer was."""
        self._limiter = limiter
        self._id = limiter.new_place_id()
        period = limit.period + min(_MARGIN_SHARE * limit.period, _LONGEST_MARGIN)
        self._period_ms, self._lease_ms = ceil(1000 * period), ceil(1000 * limiter.lease)

    def take(
        self,
        waiter: Waiter,
        on_answer: Callable[[Reply | None], None],
        *,
        contends: bool,
        skips_ahead: bool,
    ) -> None:
        request = Take(
            place=self._id,
            job=waiter.job_id,
            amount=self.limit.amount,
            period=self._period_ms,
            lease=self._lease_ms,
            held_since=waiter.held_since,
            priority=waiter.priority,
            contends=int(contends),
            skips_ahead=int(skips_ahead),
            front=0 if self.limit.period else self.limit.amount + waits.FRONT,
        )
        self.send("take", *request, on_answer=on_answer)

    def renew(self, priority: int, on_answer: Callable[[Reply | None], None]) -> None:
        self.send("keep", self._id, self._lease_ms + self._period_ms, priority, on_answer=on_answer)

    def give_up(self, *, has_started: bool) -> None:
        if has_started and self.limit.period:
            self.send("keep", self._id, self._period_ms)
        else:
            self.send("release", self._id)
            self._limiter.wake(self.record, soon=not has_started)

    def send(
        self, *arguments: str | int, on_answer: Callable[[Reply | None], None] = lambda _: None
    ) -> None:
        self._limiter.records.ask(Request(Call("limit", self.record, arguments), on_answer))


class Permit:
    """An attempt's places in its job's limits, which it takes one after the other."""

    def __init__(
        self, limiter: "Limiter", job: Job, message: JobMessage, post: Callable[[Event], None]
    ) -> None:
        self.held_since = message.held_since or limiter.time_of_arrival()
        self.awaited: asyncio.Future[None] | None = None
        """While the job awaits this turn or slot, it yields its places to a job that can start."""
        self._limiter = limiter
        self._job = job
        self._message = message
        self._post = post
        self._loop = asyncio.get_running_loop()
        self._places: list[Place] = []
        self._waiter: Waiter | None = None
        self._was_held = self._may_be_in_line = message.held_since is not None
        self._times_first = 0  # In a rate's line, with a place of its concurrency limit.

    async def recover_turn(self) -> bool:
        """Take over the turn that the job has in a line, if any. Raises as `request` does."""
        find = "find", self._message.occurrence_id
        for record in self._records.values():
            if found := await self._limiter.records.call(Call("limit", record, find)):
                self.held_since = found[0] / 1000
                self._was_held = self._may_be_in_line = True
                return True
        return False

    def request(self) -> None:
        """Raises `UnfitData` if the data lacks the key of a limit."""
        wanted = [Place(self._limiter, limit, record) for limit, record in self._records.items()]
        self._take_next(wanted)

    def renew(self) -> None:
        """A place that may have lapsed is not renewed, since another job may have it."""
        priority = self._held_since_ms + HANDICAP_WITHOUT_SLOT
        for place in self._places:
            if self._is_safe(place):
                place.renew(priority, partial(self._on_renewed, place, self._loop.time()))

    def note_start(self) -> None:
        """The handler is being called, so each rate's period begins."""
        for place in [place for place in self._places if place.limit.period]:
            self._places.remove(place)
            place.give_up(has_started=True)
        self._post_permitted()

    def release(self, *, has_started: bool, back_in: float | None) -> None:
        """With `back_in`, a job that was held keeps its turn in line for about so long."""
        waiter, self._waiter, self.awaited = self._waiter, None, None
        places, self._places = self._places, []
        self._limiter.permits.pop(self, None)
        if waiter and waiter.is_asking:
            places.append(waiter.place)
        # An instance that finds a job in line assumes that the job's log says why it is held.
        if back_in is None or not self._was_held:
            self._leave_lines()
        elif waiter:
            self._step_back(waiter.place, back_in, rejoins=waiter.is_asking)
        elif places:  # Once its place may have lapsed, the job may have run elsewhere.
            self._step_back(places[0], back_in, rejoins=self._is_safe(places[0]))
        if waiter and not waiter.is_gone:
            self._limiter.leave(waiter)
        for place in places:
            place.give_up(has_started=has_started)

    @property
    def _held_since_ms(self) -> int:
        return round(1000 * self.held_since)

    @cached_property
    def _records(self) -> dict[JobLimit, str]:
        raw_data = self._message.job.raw_data
        return {limit: limit.record_for(raw_data) for limit in self._job.limits}

    def _take_next(self, wanted: list[Place]) -> None:
        if not wanted:
            self._waiter, self._may_be_in_line = None, False
            self._post_permitted()
            return
        place, *rest = wanted
        self._may_be_in_line = True
        self._waiter = Waiter(
            place=place,
            job_id=self._message.occurrence_id,
            held_since=self._held_since_ms,
            has_slot=partial(self._limiter.slots.has_room_for, self._job),
            on_granted=partial(self._on_granted, place, rest),
            on_held=partial(self._on_held, place, rest),
            on_postponed=lambda until: self._post(Postponed(until)),
        )
        self._limiter.join(self._waiter)

    def _on_granted(self, place: Place, rest: list[Place]) -> None:
        self._places.append(place)
        self._limiter.permits[self] = None
        self._take_next(rest)

    def _on_held(self, place: Place, rest: list[Place], has_answer: bool, is_first: bool) -> None:
        if is_first and place.limit.period and self._places:
            self._times_first += 1
        is_overtaken = is_first and self._times_first > _TIMES_TO_GIVE_WAY
        keeps = partial(_keeps_place, awaited=place.limit, is_overtaken=is_overtaken)
        for taken in [each for each in self._places if not keeps(each.limit)]:
            self._places.remove(taken)
            taken.give_up(has_started=False)
            rest.append(Place(self._limiter, taken.limit, taken.record))
        self._was_held = True
        self._post(Held(place.limit, is_redis_away=not has_answer))

    def _on_renewed(self, place: Place, asked_at: float, reply: Reply | None) -> None:
        if reply is not None and place in self._places and self._is_safe(place):
            place.leased_at = asked_at
            if reply[0] and self.awaited and not self.awaited.done():
                self._post(_YIELDED)
            elif not self._waiter:
                self._post_permitted()

    def _is_safe(self, place: Place) -> bool:
        return self._loop.time() < place.leased_at + _STOP_AT_SHARE * self._limiter.lease

    def _post_permitted(self) -> None:
        leased_at = min((place.leased_at for place in self._places), default=inf)
        lease = self._limiter.lease
        self._post(
            Permitted(leased_at + _STOP_AT_SHARE * lease, leased_at + _KILL_AT_SHARE * lease)
        )

    def _step_back(self, place: Place, back_in: float, *, rejoins: bool) -> None:
        self._may_be_in_line = True
        duration = ceil(1000 * (back_in + _LATENESS_ALLOWED))
        turn = [self._held_since_ms] if rejoins else []
        place.send("step_back", self._message.occurrence_id, duration, *turn)

    def _leave_lines(self) -> None:
        if self._may_be_in_line:
            self._may_be_in_line, job_id = False, self._message.occurrence_id
            with suppress(UnfitData):
                for record in self._records.values():
                    self._limiter.records.ask(Request(Call("limit", record, ("leave", job_id))))


def _keeps_place(taken: JobLimit, *, awaited: JobLimit, is_overtaken: bool) -> bool:
    """While a job waits for one limit, it keeps no place of the other that a job could use.

    Other jobs could then overtake it for ever, so an overtaken job does keep its concurrency place.
    The exception is where another job may keep its rate place, since each would wait for the other.
    """
    if taken.lies_within(awaited):
        return True
    return is_overtaken and not (taken.period or awaited.lies_within(taken))
