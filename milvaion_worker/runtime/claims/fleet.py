"""The other instances: how many jobs the live ones can run, and which have died.

The scheduler compares the whole fleet's running jobs with the one figure that was registered last.
So without this, replicas would add nothing, and a dead instance's jobs would hold others back.
"""

import math
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

import msgspec

from milvaion_worker.jobs.registration.app import App, Job
from milvaion_worker.options import seconds
from milvaion_worker.runtime.claims.lapses import (
    KEEP_LAPSED,
    LapseDetector,
    Snapshot,
    grace_period,
)


class Share(msgspec.Struct):
    """What one instance adds, as it is stored in Redis."""

    instance: str
    slots: int
    """How many jobs it can run at once. A shared slot counts for each job that it holds."""
    limits: dict[str, int] = {}
    """The most slots that a job may use, for each job that may not use them all."""


class Fleet:
    def __init__(self, app: App, instance_id: str) -> None:
        self.on_change: Callable[[], None] = lambda: None
        """Called when the scheduler's view of the fleet may be out of date."""
        self.lapsed: dict[bytes, Share] = {}
        """The instances to retire, by their entries."""
        slots = app.capacity
        limits = {j.name: 0 if j.rank is None else j.max_parallel for j in app.jobs.values()}
        self._own = Share(
            instance_id, slots, {n: most for n, most in limits.items() if most < slots}
        )
        self._others: dict[bytes, Share] = {}
        self._fixed = app.options.fleet_capacity
        self.own_entry = msgspec.json.encode(self._own)
        self._lease = seconds(app.options.claim_timeout)
        self._detector = LapseDetector(self._lease)
        self._lapses_at = math.inf
        self._doubt_ends_at = -math.inf
        """Until then, the instance registers again at each renewal."""

    def capacity(self) -> int:
        return self._fixed or sum(share.slots for share in (self._own, *self._others.values()))

    def capacity_for(self, job: Job) -> int:
        if self._fixed:
            return math.ceil(self._fixed * job.max_parallel / self._own.slots)
        shares = (self._own, *self._others.values())
        # The scheduler would take 0 to mean that the job may never run.
        return max(1, sum(share.limits.get(job.name, share.slots) for share in shares))

    def update(self, snapshot: Snapshot) -> None:
        """Call this after each renewal of the instance's own entry."""
        now = time.monotonic()
        live = [entry for entry, at in snapshot.deadlines.items() if at > snapshot.now]
        has_joined_before = self._lapses_at < math.inf
        if has_joined_before and self.own_entry not in live:
            # Another instance may have retired this one, or do so until it has seen the renewal.
            self._doubt_ends_at = now + grace_period(self._lease)
        self._lapses_at = now + self._lease
        before = self._others, self.lapsed
        self._others = self._read_others(live)
        self.lapsed = self._read_others(self._detector.find_lapsed(snapshot))
        if now < self._doubt_ends_at or (self._others, self.lapsed) != before:
            self.on_change()

    def note_failed_renewal(self) -> None:
        """Without Redis, an instance cannot tell who has come back, or whether it is retired."""
        self.lapsed = {}
        if 0 < time.monotonic() - self._lapses_at < KEEP_LAPSED + grace_period(self._lease):
            self.on_change()

    def note_retired(self, entry: bytes) -> None:
        self.lapsed.pop(entry, None)
        self._detector.note_retired(entry)

    def _read_others(self, entries: Iterable[bytes]) -> dict[bytes, Share]:
        shares = {}
        for entry in entries:
            with suppress(msgspec.DecodeError):
                shares[entry] = msgspec.json.decode(entry, type=Share)
        shares.pop(self.own_entry, None)
        return shares
