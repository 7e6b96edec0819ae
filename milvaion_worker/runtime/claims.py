"""Keeps a message that the broker delivers again from running twice.

Brokers redeliver while the first run is still going, and an attempt outlives its connection. In
doubt the job runs: twice beats never.
"""

import asyncio
import math
import time
from dataclasses import dataclass, field
from enum import Enum, auto

from milvaion_worker.runtime.recent import Recent
from milvaion_worker.transports.interface import Delivery, Stage


class Verdict(Enum):
    OURS = auto()
    DONE = auto()
    """Another delivery of the message was carried out."""
    TAKEN = auto()
    """Another delivery of it is still under way, and this one can wait no longer."""


@dataclass(eq=False)
class _Claim:
    delivery: Delivery
    ended: asyncio.Future[bool] = field(default_factory=asyncio.Future)
    """Says whether the message was dealt with for good."""


class Claims:
    def __init__(self) -> None:
        self._claims: dict[str, _Claim] = {}
        self._done = Recent()

    async def acquire(self, delivery: Delivery) -> Verdict:
        """Wait for any other run of this message. A cancel or a drain ends that run too."""
        while claim := self._claims.get(delivery.key):
            if not (delivery.may_have_twin or claim.delivery.may_have_twin):
                break
            # A workflow sends its next message only once this one's final status is out.
            is_same_message = claim.delivery.stage is not Stage.REPORTING
            delivery.enter(Stage.PARKED)
            await asyncio.wait((claim.ended, delivery.recalled), return_when="FIRST_COMPLETED")
            if not claim.ended.done():
                return Verdict.TAKEN
            if is_same_message and claim.ended.result():
                return Verdict.DONE
        if delivery.may_have_twin and delivery.key in self._done:
            return Verdict.DONE
        self._claims.setdefault(delivery.key, _Claim(delivery))
        return Verdict.OURS

    def release(self, delivery: Delivery, *, done: bool, may_recur_at: float = math.inf) -> None:
        """`may_recur_at` is the earliest Unix time at which a workflow could repeat this step."""
        if done and max(may_recur_at, time.time()) > delivery.key_is_reused_until:
            self._done.add(delivery.key)
        claim = self._claims.get(delivery.key)
        if claim and claim.delivery is delivery:
            del self._claims[delivery.key]
            claim.ended.set_result(done)
