"""The claims of this instance, and its memory of the messages that it has dealt with."""

import asyncio
import time
from collections import deque
from typing import TYPE_CHECKING

from milvaion_worker.options import WorkerOptions, seconds
from milvaion_worker.runtime.bounded_set import BoundedSet
from milvaion_worker.runtime.claims.records import Records

if TYPE_CHECKING:
    from milvaion_worker.runtime.claims.claim import Claim

_ACKS_IN_DOUBT = 500
_ACK_IS_SURE_AFTER = 60.0


class Claims:
    def __init__(self, options: WorkerOptions) -> None:
        self.records = Records()
        self.lease = seconds(options.claim_timeout)
        self.max_crashes = options.max_crashes
        self.held: dict[str, Claim] = {}
        self.done = BoundedSet()
        self.is_death_expected = False
        self.draining: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._unrecorded: deque[tuple[str, float]] = deque(maxlen=_ACKS_IN_DOUBT)

    def renew_all(self) -> None:
        for claim in self.held.values():
            claim.renew()

    def excuse_all(self) -> None:
        """From here on, being killed is part of a deploy and no job's fault."""
        self.is_death_expected = True
        self.renew_all()

    def note_unrecorded(self, key: str) -> None:
        """A short job is done, and Redis was not told."""
        self._unrecorded.append((key, time.monotonic()))

    def doubt_recent_acks(self) -> None:
        """The last acks may not have reached the broker."""
        while self._unrecorded:
            key, acked_at = self._unrecorded.pop()
            if time.monotonic() - acked_at < _ACK_IS_SURE_AFTER:
                self.records.request("finish", key)
