"""One attempt's right to run its message."""

import asyncio
import math
import time
from enum import Enum, auto

from milvaion_worker.runtime.claims.claims import Claims
from milvaion_worker.runtime.claims.records import Answer, Risk, Verb
from milvaion_worker.runtime.waiting import resolve
from milvaion_worker.transports.interface import Delivery, Stage

_TIME_TO_SHOW = 1.0
"""How long an earlier owner gets to write its claim, so that no first delivery waits for Redis."""
_CLAIM_AFTER = 0.05
"""A job that ends sooner, and is acked, needs no Redis at all."""
_LOOK_AGAIN_AFTER = 0.5
_LONGEST_WAIT_FOR_KEY = 3.0
_LEASES_TO_REPORT = 4
"""An instance that cannot report for so long lets another run the job."""


class Verdict(Enum):
    OURS = auto()
    DONE = auto()
    """Another delivery of the message was carried out."""
    TAKEN = auto()
    """Another delivery of it may be under way, and this one can wait no longer."""
    CRASHES = auto()
    """It is ours, and has taken down too many workers to run again."""


class Claim:
    def __init__(self, claims: Claims, delivery: Delivery) -> None:
        self._loop = asyncio.get_running_loop()
        self.crashes = 0
        self.superseded: asyncio.Future[None] = self._loop.create_future()
        """Done once another instance has taken the message over, or has finished it."""
        self.safe_until = math.inf
        """Up to this time of the loop, no other instance can have started the message."""
        self._claims = claims
        self._delivery = delivery
        self._ended: asyncio.Future[bool] = self._loop.create_future()
        self._risk = Risk.NONE
        self._started_at = math.inf
        self._reporting_since = math.inf
        self._is_in_redis = False
        self._was_granted = False
        self._is_contested = False
        self._has_key_to_itself = False
        self._timer: asyncio.TimerHandle | None = None

    @property
    def must_run_alone(self) -> bool:
        """Its next crash would be its last, so no neighbour may be mistaken for the cause."""
        return self.crashes > 0 and self.crashes + 1 >= self._claims.max_crashes

    async def acquire(self) -> Verdict:
        """Wait for any other run of this message, here or on another instance."""
        verdict = await self._wait_for_local_twin()
        if verdict is Verdict.OURS:
            self._claims.held.setdefault(self._delivery.key, self)
            if self._delivery.may_have_twin:
                verdict = await self._wait_for_remote_twin()
        return verdict

    async def begin_run(self) -> None:
        self._started_at = self._loop.time()
        self.safe_until = self._started_at + _TIME_TO_SHOW
        self._risk = Risk.SOLE if self.must_run_alone else Risk.SHARED
        self._delivery.recalled.add_done_callback(self._on_recalled)
        if self.must_run_alone:
            await self._confirm()
        elif self._claims.records.is_available:
            self._timer = self._loop.call_later(_CLAIM_AFTER, self.renew)

    def end_run(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._risk = Risk.NONE
        if self.must_run_alone:
            self.renew()

    async def begin_report(self, *, may_be_repeated: bool, is_broker_away: bool) -> None:
        """A message can be marked as done only if a workflow cannot repeat it under the same key.

        So a failure waits until it cannot, if its message is likely to come again, or if the
        attempt before it has relied on that. An outage can show before the delivery is lost.
        """
        delivery = self._delivery
        reused_until = delivery.key_is_reused_until
        if may_be_repeated and (is_broker_away or delivery.is_lost or delivery.is_later_attempt):
            while 0 <= (left := reused_until - time.time()) <= _LONGEST_WAIT_FOR_KEY:
                await asyncio.sleep(left)
        repeated_at = time.time() if may_be_repeated else math.inf
        self._has_key_to_itself = delivery.is_later_attempt or repeated_at > reused_until
        self._reporting_since = self._loop.time()

    def renew(self) -> asyncio.Future[Answer | None] | None:
        if self._ended.done() or self.superseded.done():
            return None
        if self._started_at == math.inf and not self._is_in_redis:
            return None
        self._is_in_redis = True
        risk = Risk.NONE if self._claims.is_death_expected else self._risk
        answer = self._claims.records.request(self._choose_verb(), self._delivery.key, risk)
        answer.add_done_callback(self._on_renewed)
        return answer

    async def look_for_rival(self) -> None:
        """Bring `superseded` up to date, if another instance may have run the message too."""
        if self._delivery.is_lost or self._is_contested:
            await self._confirm()

    def release(self, *, done: bool) -> None:
        if self._ended.done():
            return
        claims, delivery = self._claims, self._delivery
        # It makes a cycle, which would keep the job's data until a full garbage collection.
        delivery.recalled.remove_done_callback(self._on_recalled)
        is_final = done and self._has_key_to_itself
        was_quick = self._loop.time() - self._started_at < _TIME_TO_SHOW
        if is_final:
            claims.done.add(delivery.key)
        if is_final and (delivery.is_lost or self._is_contested or not was_quick):
            claims.records.request("finish", delivery.key)
        elif self._is_in_redis:
            claims.records.request("forget" if done else "release", delivery.key)
        if is_final and was_quick:
            claims.note_unrecorded(delivery.key)
            delivery.on_ack_in_doubt = claims.doubt_recent_acks
        if claims.held.get(delivery.key) is self:
            del claims.held[delivery.key]
        self._ended.set_result(done)

    def _choose_verb(self) -> Verb:
        if self._loop.time() - self._reporting_since > _LEASES_TO_REPORT * self._claims.lease:
            return "check"
        if self._delivery.is_lost:
            return "renew"
        # The broker has the message with us, so another's claim is out of date. So is a mark of
        # done that was there before our claim: it is an older message's with the same key.
        return "defend" if self._was_granted else "insist"

    async def _confirm(self) -> None:
        if answer := self.renew():
            await asyncio.wait((answer,))

    async def _wait_for_local_twin(self) -> Verdict:
        """A cancel or a drain does not end this wait, since it ends the other run."""
        delivery = self._delivery
        while twin := self._claims.held.get(delivery.key):
            if not (delivery.may_have_twin or twin._delivery.may_have_twin):
                break
            # A workflow sends its next message only once this one's final status is out.
            is_same_message = twin._delivery.stage is not Stage.REPORTING
            delivery.enter(Stage.PARKED)
            await asyncio.wait((twin._ended, delivery.recalled), return_when="FIRST_COMPLETED")
            if not twin._ended.done():
                return Verdict.TAKEN
            if is_same_message and twin._ended.result():
                return Verdict.DONE
        is_done = delivery.may_have_twin and delivery.key in self._claims.done
        return Verdict.DONE if is_done else Verdict.OURS

    async def _wait_for_remote_twin(self) -> Verdict:
        delivery, records = self._delivery, self._claims.records
        if not records.is_available:
            return Verdict.OURS
        pause = delivery.changed_hands_at + _TIME_TO_SHOW - time.time()
        lease_ends_at = 0.0
        while await self._stay(min(pause, _TIME_TO_SHOW)):
            answer = await records.request("take", delivery.key, Risk.SHARED)
            if answer is None and self._loop.time() >= lease_ends_at:
                return Verdict.OURS
            if answer and answer.state == "done":
                return Verdict.DONE
            if answer and answer.state != "taken":
                return self._take_over(answer)
            if answer:
                lease_ends_at = self._loop.time() + answer.lease_left_ms / 1000
            pause = _LOOK_AGAIN_AFTER
        return Verdict.TAKEN

    async def _stay(self, seconds: float) -> bool:
        """Wait without a slot, and say whether the delivery may still be kept."""
        ends = (self._delivery.recalled, self._claims.draining)
        if seconds > 0:
            self._delivery.enter(Stage.PARKED)
            await asyncio.wait(ends, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        return not any(end.done() for end in ends)

    def _take_over(self, answer: Answer) -> Verdict:
        self._is_in_redis = self._was_granted = True
        self._is_contested = answer.state == "lapsed"
        self._delivery.is_redelivered |= self._is_contested
        self.crashes = answer.crashes
        is_proven = answer.risk == Risk.SOLE and answer.crashes >= self._claims.max_crashes
        return Verdict.CRASHES if is_proven else Verdict.OURS

    def _on_recalled(self, _: object) -> None:
        self.renew()

    def _on_renewed(self, renewal: asyncio.Future[Answer | None]) -> None:
        if not (answer := renewal.result()):
            return
        if answer.state == "ours":
            self._was_granted = True
            self.safe_until = self._loop.time() + self._claims.lease
        elif self._delivery.is_lost or (self._was_granted and answer.state == "done"):
            resolve(self.superseded)
