"""Decides which waiting job runs next, and with whom it shares its slot."""

import asyncio
import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from milvaion_worker.execution.interface import SharedSlot
from milvaion_worker.jobs.registration.app import Job
from milvaion_worker.runtime.waiting import resolve


class _Kind(NamedTuple):
    """Only jobs of one kind share a slot."""

    job: Job
    concurrency: int

    @property
    def rank(self) -> int:
        return self.job.rank or 0


@dataclass(eq=False, slots=True)
class SlotRequest:
    kind: _Kind
    granted: asyncio.Future[None]
    """A task that awaits it may be cancelled, some turns of the loop before it calls `leave`."""
    is_granted: bool = False
    shared: SharedSlot | None = None
    """Set with the grant, unless the job has the slot to itself."""


class Slots:
    """A preferred job name goes first, equal ones take turns, and each name keeps its order."""

    def __init__(self, capacity: int, on_change: Callable[[int], None]) -> None:
        self.running = 0
        """Jobs, of which a shared slot holds many."""
        self.none_running = asyncio.Event()
        self.none_running.set()
        self.on_grants_spent: Callable[[], None] = lambda: None
        self._free = capacity
        self._is_closed = False
        self._grants_left = math.inf
        self._on_change = on_change
        self._jobs_of: Counter[Job] = Counter()
        self._slots_of: Counter[_Kind] = Counter()
        self._shared: dict[SharedSlot, _Kind] = {}
        """One without jobs counts as free. It is kept, since its process may be used again."""
        self._queues: dict[_Kind, dict[SlotRequest, None]] = {}
        self._exclusive: dict[SlotRequest, None] = {}
        """Jobs that must run alone. Nothing else starts until they have."""

    @property
    def is_idle(self) -> bool:
        return not (self.running or self._queues or self._exclusive)

    def has_room_for(self, job: Job) -> bool:
        return self._has_room(_Kind(job, job.concurrency), self._slot_to_vacate())

    def request(self, job: Job, concurrency: int = 1, *, exclusive: bool = False) -> SlotRequest:
        """The slot holds at most `concurrency` jobs. Whether or not it is granted, call `leave`."""
        kind = _Kind(job, 1 if exclusive else concurrency)
        request = SlotRequest(kind, asyncio.get_running_loop().create_future())
        queue = self._exclusive if exclusive else self._queues.setdefault(kind, {})
        queue[request] = None
        self._hand_out()
        return request

    def why_waiting(self, request: SlotRequest) -> str:
        if request in self._exclusive:
            return "waits to run alone, since its worker crashed while it ran"
        if self._exclusive:
            return "waits for a job that must run alone"
        if not self._is_below_own_limit(job := request.kind.job):
            return f"is held by its max_parallel_jobs of {job.max_parallel}"
        return "waits for a free slot"

    def leave(self, request: SlotRequest) -> None:
        if request.is_granted:
            self._count(request, -1)
        elif request not in self._exclusive:
            self._dequeue(request)
        self._exclusive.pop(request, None)
        self._hand_out()

    def block(self, job: Job, until: asyncio.Future[Any]) -> None:
        """Keep a slot for a handler that runs on although its attempt is over."""

        def count(change: int) -> None:
            self._free -= change
            self._jobs_of[job] += change
            self._hand_out()

        count(+1)
        until.add_done_callback(lambda _: count(-1))

    def limit_grants(self, grants: int) -> None:
        """Give out only so many more. `on_grants_spent` is called when the last is returned."""
        self._grants_left = grants
        self._hand_out()

    def close(self) -> None:
        self._is_closed = True

    def _hand_out(self) -> None:
        if not self._exclusive:
            while self._may_grant and self._serve_next_kind():
                pass
        elif self._may_grant and not self.running:
            self._grant(next(iter(self._exclusive)))
        if not (self._grants_left or self.running):
            self.on_grants_spent()

    @property
    def _may_grant(self) -> bool:
        return bool(self._grants_left) and not self._is_closed

    def _serve_next_kind(self) -> bool:
        """A kind's turn is one slot, which it fills at once, before another kind can ask for it."""
        if not self._queues or (self._free <= 0 and not self._shared):
            return False
        vacating = self._slot_to_vacate()
        if not (kind := self._next_kind(vacating)):
            return False
        queue = self._queues[kind] = self._queues.pop(kind)  # At the back now.
        shared = self._open_slot(kind, vacating) or self._unused_slot(kind)
        while True:
            request = next(iter(queue))
            request.shared = shared
            self._dequeue(request)
            self._grant(request)
            is_open = shared and shared.has_room and self._is_below_own_limit(kind.job)
            if not (queue and is_open and self._may_grant):
                return True

    def _next_kind(self, vacating: SharedSlot | None) -> _Kind | None:
        best = None
        for kind in self._queues:
            if (best is None or kind.rank < best.rank) and self._has_room(kind, vacating):
                best = kind
                if not best.rank:  # None is better, and there may be hundreds.
                    break
        return best

    def _has_room(self, kind: _Kind, vacating: SharedSlot | None) -> bool:
        has_slot = self._free > 0 or self._open_slot(kind, vacating) is not None
        return has_slot and self._is_below_own_limit(kind.job)

    def _is_below_own_limit(self, job: Job) -> bool:
        return self._jobs_of[job] < job.max_parallel

    def _open_slot(self, kind: _Kind, vacating: SharedSlot | None) -> SharedSlot | None:
        """The fullest, so that the others empty and become free."""
        if kind.concurrency == 1:
            return None
        in_use = (slot for slot, its in self._shared.items() if slot.jobs and its == kind)
        with_room = (slot for slot in in_use if slot.has_room and slot is not vacating)
        return max(with_room, key=lambda slot: slot.jobs, default=None)

    def _unused_slot(self, kind: _Kind) -> SharedSlot | None:
        if kind.concurrency == 1:
            return None
        unused = (slot for slot, its in self._shared.items() if not slot.jobs and its == kind)
        slot = next(unused, None) or SharedSlot.for_job(*kind)
        self._shared[slot] = kind
        return slot

    def _slot_to_vacate(self) -> SharedSlot | None:
        """A shared slot that kept taking jobs would never be free for a kind that waits for one."""
        if self._free > 0 or not self._shared:
            return None
        waiting = [kind for kind in self._queues if self._is_below_own_limit(kind.job)]
        waiting = [kind for kind in waiting if not self._open_slot(kind, None)]
        owed = (
            slot
            for slot, holder in self._shared.items()
            if slot.jobs and any(self._goes_before(kind, holder) for kind in waiting)
        )
        return min(owed, key=lambda slot: slot.jobs, default=None)

    def _goes_before(self, kind: _Kind, holder: _Kind) -> bool:
        return kind.rank < holder.rank or (kind.rank == holder.rank and not self._slots_of[kind])

    def _dequeue(self, request: SlotRequest) -> None:
        del self._queues[request.kind][request]
        if not self._queues[request.kind]:
            del self._queues[request.kind]

    def _grant(self, request: SlotRequest) -> None:
        self._grants_left -= 1
        if request.shared:
            request.shared.jobs_left -= 1
        self._count(request, +1)
        request.is_granted = True
        resolve(request.granted)

    def _count(self, request: SlotRequest, change: int) -> None:
        self.running += change
        self._jobs_of[request.kind.job] += change
        slots = self._count_shared(request.shared, change) if request.shared else change
        self._free -= slots
        self._slots_of[request.kind] += slots
        if request.shared and slots < 0 and request.kind in self._queues:
            # Its turn has lasted until now, and another kind may have been waiting for this slot.
            self._queues[request.kind] = self._queues.pop(request.kind)
        if self.running:
            self.none_running.clear()
        else:
            self.none_running.set()
        self._on_change(self.running)

    def _count_shared(self, slot: SharedSlot, change: int) -> int:
        """Returns the change in the number of slots that are in use."""
        was_in_use = bool(slot.jobs)
        slot.jobs += change
        if not (slot.jobs or slot.is_reusable):
            del self._shared[slot]
        return bool(slot.jobs) - was_in_use
