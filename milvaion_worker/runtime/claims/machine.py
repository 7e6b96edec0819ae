"""One attempt's right to run and report its message, as a pure state machine.

A claim is a lease in Redis. No instance takes a live lease from another, and one whose lease may
have lapsed tells the scheduler of nothing but a success. Without Redis, jobs run all the same.
"""

from enum import Enum, auto
from math import inf
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from milvaion_worker.runtime.claims.client import Answer, Risk, Verb

HANDOVER_TIME = 1.0
"""A redelivery gives an earlier owner this long to claim, so no first delivery waits for Redis."""
_WRITE_AFTER = 0.05  # A job that ends sooner, and is acked, needs no Redis at all.
_POLL_INTERVAL = 0.5
_USABLE_SHARE = 0.8  # The rest of a lease is for our last message to reach the broker.
_LEASES_TO_REPORT = 4
_TIME_TO_NOTICE_LOSS = 2.0


def renewal_interval(lease: float) -> float:
    return min(lease / 3, 2.0)


class Phase(Enum):
    NEW = auto()
    LOOKING_UP = auto()
    UNWRITTEN = auto()  # Assumed to be ours because the broker delivered the message.
    WRITTEN = auto()
    DONE_ELSEWHERE = auto()
    SURRENDERED = auto()
    RELEASED = auto()


_OURS = (Phase.UNWRITTEN, Phase.WRITTEN)


class Signal(Enum):
    ACQUIRE = auto()
    ADMITTED = auto()
    BEGIN_RUN = auto()
    END_RUN = auto()
    BEGIN_REPORT = auto()
    LOST = auto()  # The broker has no delivery of the message with this instance.
    REGAINED = auto()
    RENEW = auto()
    TIMER = auto()


class Ask(NamedTuple):
    verb: Verb
    at: float
    risk: Risk = Risk.NONE


class Answered(NamedTuple):
    ask: Ask
    answer: Answer | None  # `None` while Redis is away or off.


class Release(NamedTuple):
    verb: Verb


class RememberDone(NamedTuple):
    is_in_redis: bool


class Claim(Struct, frozen=True, kw_only=True):
    lease: float
    max_crashes: int
    take_at: float | None  # The end of the handover time, if the delivery may be a duplicate.
    has_hopped: bool = False  # A worker that died during a hop has left two copies of the message.
    phase: Phase = Phase.NEW
    ask_at: float = inf
    awaited: Ask | None = None  # The attempt does nothing more until this has its answer.
    safe_until: float = inf  # Until then, no other instance can have started the message.
    other_lease_ends: float = -inf
    started_at: float = inf
    doubt_until: float = inf  # A delivery that is lost before then may have run elsewhere.
    surrender_at: float = inf  # If our report is not out by then, another instance may try.
    risk: Risk = Risk.NONE
    crashes: int = 0
    has_crashed_too_often: bool = False
    was_granted: bool = False
    may_have_started: bool = False  # Here, or under an earlier owner that has left its record.
    is_redis_away: bool = False
    is_delivery_lost: bool = False
    is_contested: bool = False  # Another instance may have run the message too.

    @property
    def is_ours(self) -> bool:
        return self.phase in _OURS

    @property
    def is_only_copy(self) -> bool:
        return self.take_at is None and not self.has_hopped

    @property
    def may_have_run_elsewhere(self) -> bool:
        """Only Redis can tell that a possible duplicate has had no other owner."""
        return self.is_contested or not (self.is_only_copy or self.was_granted)

    @property
    def is_exclusive(self) -> bool:
        """The job's next crash would be its last, so no other job may be mistaken for the cause."""
        return self.crashes > 0 and self.crashes + 1 >= self.max_crashes

    def is_valid(self, now: float) -> bool:
        """Jobs go on without Redis, except one that has lost both its lease and its delivery."""
        is_trusted = self.is_redis_away and not (self.is_delivery_lost and self.was_granted)
        return now < self.safe_until or is_trusted


Event = Signal | Answered | Release
Effect = Ask | RememberDone


def step(claim: Claim, event: Event, now: float) -> tuple[Claim, list[Effect]]:
    if isinstance(event, Release):
        return _release(claim, event.verb, now)
    claim = _apply(claim, event, now)
    is_overdue = now >= claim.surrender_at and claim.was_granted
    if claim.is_delivery_lost and claim.is_ours and (is_overdue or now < claim.doubt_until):
        return _give_up(claim, Phase.SURRENDERED), []
    # A contested claim is confirmed before the job starts, and again before it is reported.
    if claim.is_contested and claim.is_ours and event in (Signal.ADMITTED, Signal.BEGIN_REPORT):
        ask = _renewal(claim, now)
        return replace(claim, phase=Phase.WRITTEN, ask_at=inf, awaited=ask), [ask]
    if now < claim.ask_at:
        return claim, []
    if claim.phase is Phase.LOOKING_UP:
        return replace(claim, ask_at=inf), [Ask(_lookup_verb(claim, now), now, Risk.SHARED)]
    return replace(claim, phase=Phase.WRITTEN, ask_at=inf), [_renewal(claim, now)]


def _lookup_verb(claim: Claim, now: float) -> Verb:
    """A job that has only hopped has no earlier owner to wait for, or to blame a crash on."""
    if claim.take_at is None:
        return "take" if claim.is_contested else "renew"
    return "check" if now < claim.take_at else "take"


def _renewal(claim: Claim, now: float) -> Ask:
    """A first delivery can find only the mark of done of an older message with the same key."""
    is_first = claim.is_only_copy and not (claim.was_granted or claim.is_contested)
    return Ask("reclaim" if is_first else "renew", now, claim.risk)


def _apply(claim: Claim, event: Signal | Answered, now: float) -> Claim:
    """An event that calls for a request sets `ask_at`."""
    match event:
        case Answered(ask, answer):
            claim = replace(claim, awaited=None) if ask == claim.awaited else claim
            return _on_answer(claim, ask, answer, now) if answer else _on_redis_away(claim, now)
        case Signal.ACQUIRE if claim.phase is Phase.NEW and claim.is_only_copy:
            return replace(claim, phase=Phase.UNWRITTEN)
        case Signal.ACQUIRE if claim.phase is Phase.NEW:
            return replace(claim, phase=Phase.LOOKING_UP, ask_at=now)
        case Signal.REGAINED if claim.phase is Phase.SURRENDERED:
            return replace(claim, phase=Phase.WRITTEN, is_delivery_lost=False, ask_at=now)
        case Signal.LOST | Signal.REGAINED:
            return replace(claim, is_delivery_lost=event is Signal.LOST, is_contested=True)
        case _ if not claim.is_ours:
            return claim
        case Signal.ADMITTED:
            return replace(claim, risk=Risk.SOLE if claim.is_exclusive else Risk.SHARED)
        case Signal.BEGIN_RUN:
            claim = _write_soon(claim, now)
            return replace(claim, started_at=now, may_have_started=True, doubt_until=-inf)
        case Signal.END_RUN:
            ask_at = now if claim.is_exclusive else now + _POLL_INTERVAL
            # The blame stays until the ack. Otherwise two jobs that kill their worker could each
            # prevent the other's ack, and both would come back for ever.
            risk = Risk.SOLE if claim.has_crashed_too_often else Risk.NONE
            return replace(_write_soon(claim, now), risk=risk, ask_at=ask_at)
        case Signal.BEGIN_REPORT if claim.surrender_at == inf:
            return replace(claim, surrender_at=now + _LEASES_TO_REPORT * claim.lease)
        case Signal.RENEW if claim.safe_until < inf:
            return replace(claim, ask_at=now)
    return claim


def _on_redis_away(claim: Claim, now: float) -> Claim:
    if claim.phase is Phase.LOOKING_UP and now < claim.other_lease_ends:
        return replace(claim, ask_at=now + _POLL_INTERVAL)
    if claim.phase is Phase.LOOKING_UP:
        claim = replace(claim, phase=Phase.UNWRITTEN, safe_until=-inf)
    return replace(claim, is_redis_away=claim.is_ours)


def _on_answer(claim: Claim, ask: Ask, answer: Answer, now: float) -> Claim:
    lease_ends = now + answer.lease_left_ms / 1000
    if ask.verb == "overrule" and answer.state in ("taken", "done"):
        return replace(claim, other_lease_ends=lease_ends)
    if claim.phase not in (Phase.LOOKING_UP, Phase.WRITTEN):
        return claim
    match answer.state:
        case "done":
            return _give_up(claim, Phase.DONE_ELSEWHERE)
        case "free":
            return replace(claim, ask_at=claim.take_at or now)
        case "taken":
            phase = Phase.LOOKING_UP if claim.started_at == inf else Phase.WRITTEN
            claim = replace(_give_up(claim, phase), other_lease_ends=lease_ends, is_contested=True)
            return replace(claim, ask_at=now + _POLL_INTERVAL, doubt_until=inf)
        case "new" | "lapsed" if claim.started_at < inf and now >= claim.safe_until:
            # No lease covered the job for a while, and a short run elsewhere leaves no record.
            claim = replace(claim, doubt_until=now + _TIME_TO_NOTICE_LOSS)
    if claim.phase is Phase.LOOKING_UP:
        is_proven = answer.risk == Risk.SOLE and answer.crashes >= claim.max_crashes
        claim = replace(claim, crashes=answer.crashes, has_crashed_too_often=is_proven)
        claim = _write_soon(claim, now)  # A job that has to wait is not to blame for a crash.
    return replace(
        claim,
        phase=Phase.WRITTEN,
        # Redis began the lease at some time after the request, however late its answer is.
        safe_until=ask.at + _USABLE_SHARE * claim.lease,
        was_granted=True,
        may_have_started=claim.may_have_started or answer.state == "lapsed",
        is_redis_away=False,
        is_contested=claim.is_contested or answer.state == "lapsed" or answer.crashes > 0,
    )


def _write_soon(claim: Claim, now: float) -> Claim:
    is_first = claim.safe_until == inf
    safe_until = now + _USABLE_SHARE * HANDOVER_TIME if is_first else claim.safe_until
    return replace(claim, safe_until=safe_until, ask_at=now + _WRITE_AFTER)


def _give_up(claim: Claim, phase: Phase) -> Claim:
    return replace(claim, phase=phase, ask_at=inf, safe_until=-inf, is_redis_away=False)


def _release(claim: Claim, verb: Verb, now: float) -> tuple[Claim, list[Effect]]:
    released = replace(_give_up(claim, Phase.RELEASED), other_lease_ends=-inf, awaited=None)
    is_written = claim.phase not in (Phase.NEW, Phase.UNWRITTEN)
    if verb == "release_started":
        return released, [Ask(verb, now)]
    if verb in ("release", "forget"):
        return released, [Ask(verb, now)] if is_written else []
    if verb == "overrule" and now >= claim.safe_until:
        ask = Ask(verb, now)
        return replace(released, awaited=ask), [RememberDone(is_in_redis=True), ask]
    if claim.is_contested or now >= claim.started_at + HANDOVER_TIME:
        return released, [RememberDone(is_in_redis=True), Ask("finish", now)]
    # A lasting mark for each short job would fill the scheduler's Redis.
    last = Ask("finish_briefly" if claim.has_hopped else "forget", now)
    return released, [RememberDone(is_in_redis=False), *[last] * is_written]
