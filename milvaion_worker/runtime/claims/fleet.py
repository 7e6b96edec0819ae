"""How many jobs all the live instances can run together.

The scheduler compares the whole fleet's running jobs with the one figure that was registered last,
so without this, replicas would add nothing.
"""

import math
from collections.abc import Callable, Iterable
from contextlib import suppress

import msgspec

from milvaion_worker.jobs.registration.app import App, Job


class Share(msgspec.Struct):
    """What one instance adds, as it is stored in Redis."""

    instance: str
    slots: int
    limits: dict[str, int] = {}
    """The jobs that may use fewer than all of them."""


class Fleet:
    def __init__(self, app: App, instance_id: str) -> None:
        self.on_change: Callable[[], None] = lambda: None
        slots = app.options.max_parallel_jobs
        limits = {j.name: 0 if j.rank is None else j.max_parallel for j in app.jobs.values()}
        self._own = Share(
            instance_id, slots, {n: most for n, most in limits.items() if most < slots}
        )
        self._others: list[Share] = []
        self._fixed = app.options.fleet_capacity
        self.own_entry = msgspec.json.encode(self._own)

    def capacity(self) -> int:
        return self._fixed or sum(share.slots for share in (self._own, *self._others))

    def capacity_for(self, job: Job) -> int:
        if self._fixed:
            return math.ceil(self._fixed * job.max_parallel / self._own.slots)
        shares = (self._own, *self._others)
        # The scheduler would take 0 to mean that the job may never run.
        return max(1, sum(share.limits.get(job.name, share.slots) for share in shares))

    def update(self, entries: Iterable[bytes]) -> None:
        others = []
        for entry in sorted(entries):
            with suppress(msgspec.DecodeError):
                others.append(msgspec.json.decode(entry, type=Share))
        others = [share for share in others if share.instance != self._own.instance]
        if others != self._others:
            self._others = others
            self.on_change()
