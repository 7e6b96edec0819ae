"""Finds the instances that seem to have died, in successive snapshots of the fleet."""

from math import inf
from typing import NamedTuple

from milvaion_worker.runtime.claims.machine import renewal_interval

KEEP_LAPSED = 120.0
"""How long a lapsed entry matters. By then the scheduler has forgotten its instance unaided."""

_TIME_TO_RECONNECT = 8.0
"""How much later than this instance another may be back: its longest backoff, and a discovery."""


class Snapshot(NamedTuple):
    """The fleet as an instance found it, before its own renewal. Times are Redis's, in seconds."""

    now: float
    deadlines: dict[bytes, float]
    """When each entry lapses or has lapsed."""


def grace_period(lease: float) -> float:
    """How long after an outage of Redis a lapsed lease says nothing about its owner."""
    return min(lease, _TIME_TO_RECONNECT)


class LapseDetector:
    def __init__(self, lease: float) -> None:
        self._lease = lease
        self._last: Snapshot | None = None
        self._grace_ends_at = -inf
        self._unrenewed: dict[bytes, float] = {}
        """The deadlines that have passed, or that were the same in two snapshots in a row."""
        self._retired: set[bytes] = set()

    def find_lapsed(self, snapshot: Snapshot) -> set[bytes]:
        """An entry is found each time, until it is retired, renewed or past `KEEP_LAPSED`."""
        now = snapshot.now
        last, self._last = self._last or Snapshot(now, {}), snapshot
        if now - last.now > 2 * renewal_interval(self._lease):
            # Whatever kept this instance from renewing may still be keeping the others from it.
            self._grace_ends_at = now + grace_period(self._lease)
        # The first release removes lapsed entries, so one may be gone without having been seen to
        # lapse. An instance that stops in order removes its entry before the deadline.
        overdue = {entry: at for entry, at in self._unrenewed.items() if at <= now}
        self._unrenewed = {
            entry: at
            for entry, at in (overdue | snapshot.deadlines).items()
            if now - KEEP_LAPSED < at <= now or now < at == last.deadlines.get(entry)
        }
        lapsed = {entry for entry, at in self._unrenewed.items() if at <= now}
        # A new deadline means that its instance came back, even if no snapshot showed it live.
        self._retired &= {entry for entry in lapsed if self._unrenewed[entry] == overdue.get(entry)}
        return set() if now < self._grace_ends_at else lapsed - self._retired

    def note_retired(self, entry: bytes) -> None:
        self._retired.add(entry)
