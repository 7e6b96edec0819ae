"""All that an attempt holds in order to run: its places in limits, a slot and a process."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import cast

from milvaion_worker.errors import AbortReason
from milvaion_worker.execution.interface import Reservation
from milvaion_worker.jobs.data.decoding import UnfitData
from milvaion_worker.jobs.registration.app import Job
from milvaion_worker.jobs.running.invoker import RunRequest
from milvaion_worker.jobs.running.job_log import LogSink
from milvaion_worker.protocol import outcomes
from milvaion_worker.protocol.outcomes import HandlerOutcome
from milvaion_worker.runtime.attempt.machine import Checked, Event
from milvaion_worker.runtime.attempt.reporter import AttemptReporter
from milvaion_worker.runtime.attempt.slots import SlotRequest, Slots
from milvaion_worker.runtime.context import WorkerContext
from milvaion_worker.runtime.idempotency.key import IdempotencyKey
from milvaion_worker.runtime.limits import permit
from milvaion_worker.runtime.limits.permit import Permit
from milvaion_worker.transports.interface import Delivery

_FOR_REDIS = "waits for an answer from Redis"


@dataclass(slots=True)
class _Holding:
    slots: Slots
    slot: SlotRequest
    reservation: Reservation | None = None

    def give_back(self) -> None:
        try:
            if self.reservation:
                self.reservation.close()
        finally:
            self.slots.leave(self.slot)


class Admission:
    reservation: Reservation

    def __init__(
        self,
        delivery: Delivery,
        job: Job | None,
        key: IdempotencyKey | None,
        context: WorkerContext,
        reporter: AttemptReporter,
        post: Callable[[Event], None],
    ) -> None:
        self.held_since: float | None = None
        """The Unix time at which a limit first held the job, if it is in line for this instance."""
        self._delivery = delivery
        self._job = cast(Job, job)  # An unknown job is never admitted.
        self._key = key
        self._context = context
        self._reporter = reporter
        self._post = post
        self._permit: Permit | None = None
        if job and job.limits:
            self._permit = Permit(context.limiter, job, delivery.message, self._on_permit_event)
        self._holding: _Holding | None = None
        self._held: permit.Held | None = None
        self._turn: asyncio.Future[None] | None = None
        self._has_run = False
        self.stuck: asyncio.Future[HandlerOutcome] | None = None
        """Set if the handler could not be stopped, and done when it ends."""

    async def check(self) -> Checked | None:
        """Without a result, the permit will say when the job may go on."""
        if self._key and (duplicate := await self._key.acquire(self._reporter.on_log)):
            return Checked(duplicate)
        if not self._permit:
            return Checked(None)
        try:
            if self._may_be_held_unmarked and await self._permit.recover_turn():
                self.held_since = self._permit.held_since
            self._permit.request()
        except UnfitData as problem:
            return Checked(outcomes.unfit_data(problem))
        return None

    async def admit(self, *, exclusive: bool) -> None:
        """Acquire, in this order, the rest of what a job needs in order to start."""
        context, job = self._context, self._job
        self._held, self._turn = None, context.transport.request_turn(self._delivery)
        if self._turn:
            await asyncio.shield(self._awaiting(self._turn))
        concurrency = min(job.concurrency, self._delivery.message.concurrency)
        slot = context.slots.request(job, concurrency, exclusive=exclusive)
        self._holding = holding = _Holding(context.slots, slot)
        await self._awaiting(slot.granted)
        self.reservation = holding.reservation = context.executor.reserve(job, slot.shared)
        await asyncio.shield(self.reservation.ready)

    async def run(
        self, request: RunRequest, sink: LogSink, stop: asyncio.Future[AbortReason]
    ) -> HandlerOutcome:
        self._has_run = True
        outcome = await self.reservation.run(request, sink, stop)
        if stuck := self.reservation.still_running():
            self.stuck = stuck
            self._context.slots.block(self._job, until=stuck)
        return outcome

    def why_waiting(self) -> str:
        """For an attempt that has its claim and does not run yet. It quotes no job data."""
        if held := self._held:
            return f"is held by its {held.limit.describe()}" + (
                ", which cannot be counted while Redis is away" if held.is_redis_away else ""
            )
        if self._turn and not self._turn.done():
            return "waits for an earlier job of its Kafka partition"
        if not (holding := self._holding):
            return _FOR_REDIS
        if not holding.slot.is_granted:
            return self._context.slots.why_waiting(holding.slot)
        if holding.reservation and not holding.reservation.ready.done():
            problem = self._context.executor.why_unavailable()
            return f"waits for a process: {problem}" if problem else "waits for a process to start"
        return _FOR_REDIS

    def note_handler_called(self) -> None:
        if self._permit:
            self._permit.note_start()

    def release(self, task: asyncio.Task[None] | None, back_in: float | None) -> None:
        """`task` may still be using the process. With `back_in`, the job keeps its turn in line."""
        holding, self._holding = self._holding, None
        if holding:
            _after(task, holding.give_back)
        if self._permit:
            release = partial(self._permit.release, has_started=self._has_run, back_in=back_in)
            _after(self.stuck or (task if self._has_run else None), release)

    def close(self) -> None:
        """After `release`, so that the attempt is freed without the garbage collector."""
        self._permit, self._post = None, lambda _: None

    @property
    def _may_be_held_unmarked(self) -> bool:
        """An instance that dies, or from which the broker takes a message, cannot mark it."""
        identity, message = self._delivery.identity, self._delivery.message
        was_taken_back = identity.may_be_duplicate and identity.handed_over_at > 0
        return was_taken_back and not (message.held_since or self.held_since)

    def _awaiting(self, permission: asyncio.Future[None]) -> asyncio.Future[None]:
        if self._permit:
            self._permit.awaited = permission
        return permission

    def _on_permit_event(self, event: permit.Event) -> None:
        if isinstance(event, permit.Held):
            self._on_held(event)
        self._post(event)

    def _on_held(self, event: permit.Held) -> None:
        self._held = event
        if self._permit and self.held_since is None:
            self.held_since = self._permit.held_since
            if self._delivery.message.held_since is None:
                self._context.limiter.on_held(self._job, event.limit)
                self._reporter.held(event.limit.describe(), is_redis_away=event.is_redis_away)


def _after(
    work: asyncio.Future[None] | asyncio.Future[HandlerOutcome] | None, action: Callable[[], None]
) -> None:
    if work and not work.done():
        work.add_done_callback(lambda _: action())
    else:
        action()
