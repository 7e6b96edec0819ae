"""How many messages to take from one queue.

A fixed prefetch count either starves short jobs or hoards long ones, and parked deliveries fill it.
So a subscription cancels its consumer while jobs wait for a slot, and consumes anew, which opens
a fresh window, when the old one is too small or clogged.
"""

import asyncio
import math
import secrets
import time
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from aiormq.abc import DeliveredMessage
from pamqp.commands import Queue

from milvaion_worker.transports.interface import Stage
from milvaion_worker.transports.rabbitmq.delivery import RabbitMQDelivery
from milvaion_worker.transports.rabbitmq.queue_channel import QueueChannel
from milvaion_worker.transports.rabbitmq.topology import JobQueue

TICK = 0.25
_STALLED_AFTER = 0.5
"""A job that waits longer for a slot may be better off on another instance."""
_INSPECT_EVERY = 3.0
_INSPECTIONS_PER_SECOND = 20
_MOST_AHEAD = 128
_LONGEST_HOLD = 600.0
"""Well within RabbitMQ's consumer_timeout, which closes the channel after 30 minutes."""


class QueueSubscription:
    """A subscription lasts as long as its channel. A call that fails ends both."""

    def __init__(
        self,
        channel: QueueChannel,
        queue: JobQueue,
        on_message: Callable[["QueueSubscription", DeliveredMessage], Awaitable[None]],
    ) -> None:
        self.queue = queue
        self.channel = channel
        self.held: dict[RabbitMQDelivery, None] = {}
        """The unsettled deliveries, oldest first."""
        self.offered_at = 0.0
        self._waiting: dict[RabbitMQDelivery, float] = {}
        """The deliveries that wait for a slot, and when each has waited too long."""
        self._on_message = on_message
        self._tag: str | None = None
        self._window = 0
        self._step: asyncio.Task[None] | None = None
        self._queue_type = ""
        self._last_settled_at: dict[str | None, float] = {}
        """When a delivery was last settled, by the tag of its consumer."""
        self._inspected_at = time.monotonic()
        self._settled_lately = 0
        self._settled_per_tick = 0
        self._counting_since = time.monotonic()

    @property
    def is_stalled(self) -> bool:
        return min(self._waiting.values(), default=math.inf) <= time.monotonic()

    @property
    def is_busy(self) -> bool:
        """The broker has yet to answer the latest step."""
        return bool(self._step and not self._step.done())

    @property
    def is_paused(self) -> bool:
        return self._tag is None and not self.is_busy

    @property
    def could_resume(self) -> bool:
        return self._tag is None and not self._waiting

    @property
    def room_taken(self) -> int:
        """Jobs that would share a slot count as one, or they could keep all other names out."""
        not_running = sum(delivery.stage is not Stage.RUNNING for delivery in self.held)
        waiting = len(self._waiting)
        return not_running - waiting + math.ceil(waiting / self.queue.concurrency)

    def track(self, delivery: RabbitMQDelivery) -> None:
        self._waiting.pop(delivery, None)
        if delivery.is_settled:
            self.held.pop(delivery, None)
            self._settled_lately += 1
            self._last_settled_at[delivery.consumer_tag] = time.monotonic()
            return
        self.held[delivery] = None
        if delivery.stage is Stage.WAITING:
            # A job that was handed back must not wait again at each busy instance on its way.
            self._waiting[delivery] = time.monotonic() + (0 if delivery.is_copy else _STALLED_AFTER)

    async def regulate(self, room: int, queues: int = 1) -> None:
        """`room` is how many more deliveries the instance may hold, from all its `queues`."""
        self._recall_the_oldest()
        # Jobs that a limit holds clog a window, and a new window costs three round trips.
        limited = sum(delivery.stage is Stage.LIMITED for delivery in self.held)
        ahead = max(self._measure_settle_rate(), min(limited, _MOST_AHEAD))
        wanted = min(self.queue.max_parallel + 1 + ahead, room)
        if wanted <= 0 or self.is_stalled:
            if self._tag:
                await self._take_step(self._pause)
            interval = max(_INSPECT_EVERY, queues / _INSPECTIONS_PER_SECOND)
            if self._inspected_at < time.monotonic() - interval:
                # With no consumer, nothing else shows a queue that is deleted or down.
                await self._take_step(self._inspect)
        elif not self._waiting and self._needs_new_window(wanted):
            await self._take_step(self._open_window, wanted)

    async def offer_waiting_jobs(self, on_handed_back: Callable[[], None]) -> None:
        """Hand waiting jobs back if another instance is consuming and the queue is empty."""
        self.offered_at = time.monotonic()
        await self._take_step(self._offer, on_handed_back)

    def recall_waiting_jobs(self) -> None:
        for delivery in self._waiting:
            delivery.recall()

    async def count_queued(self) -> int:
        return (await self.channel.call(self._inspect())).message_count or 0

    async def _take_step(
        self, step: Callable[..., Coroutine[Any, Any, Any]], *arguments: Any
    ) -> None:
        """Skipped while another step runs. A slow step is left running, to delay no other queue."""
        if not self.is_busy:
            self._step = self.channel.start(step(*arguments))
            await asyncio.wait((self._step,), timeout=TICK)

    async def _pause(self) -> None:
        if self._tag:
            await self.channel.cancel(self.queue.name, self._tag)
            self._tag = None

    async def _open_window(self, size: int) -> None:
        await self._pause()
        if size != self._window:
            await self.channel.channel.set_qos(prefetch_count=size)
        self._tag, self._window = await self._consume(), size
        self._forget_old_settlements()

    async def _offer(self, on_handed_back: Callable[[], None]) -> None:
        await self._pause()
        # Counted before the broker counts, since a consumer of ours can only disappear meanwhile.
        own = self._count_cancelled_consumers()
        queue = await self._inspect()
        if queue.message_count or not queue.consumer_count:
            return
        # A quorum queue counts a cancelled consumer until all its deliveries are settled.
        if queue.consumer_count <= own and await self._is_quorum_queue():
            return
        if self._waiting:
            self.recall_waiting_jobs()
            on_handed_back()

    def _count_cancelled_consumers(self) -> int:
        """Count our consumers that have unsettled deliveries, or an ack still on its way."""
        self._forget_old_settlements()
        return len({delivery.consumer_tag for delivery in self.held} | self._last_settled_at.keys())

    def _forget_old_settlements(self) -> None:
        since = time.monotonic() - TICK
        self._last_settled_at = {tag: at for tag, at in self._last_settled_at.items() if at > since}

    async def _is_quorum_queue(self) -> bool:
        self._queue_type = self._queue_type or await self.queue.find_type(self.channel.connection)
        return self._queue_type == "quorum"

    async def _consume(self) -> str:
        tag = secrets.token_hex(16)
        await self.channel.consume(self.queue.name, tag, self._deliver)
        return tag

    async def _inspect(self) -> Queue.DeclareOk:
        self._inspected_at = time.monotonic()
        return (await self.queue.declare(self.channel.channel, passive=True)).declaration_result

    async def _deliver(self, raw: DeliveredMessage) -> None:
        await self._on_message(self, raw)

    def _needs_new_window(self, wanted: int) -> bool:
        starves_slots = self._window < min(wanted, self.queue.max_parallel)
        if self._tag is None or starves_slots or wanted >= 2 * self._window:
            return True
        in_window = [delivery for delivery in self.held if delivery.consumer_tag == self._tag]
        is_full = len(in_window) >= self._window
        # No window is larger than the instance's room, so it can take several to fill the slots.
        is_too_small = len(self.held) < self.queue.max_parallel
        return is_full and (is_too_small or any(delivery.is_idle for delivery in in_window))

    def _measure_settle_rate(self) -> int:
        elapsed = time.monotonic() - self._counting_since
        if elapsed >= TICK:
            self._settled_per_tick = int(self._settled_lately * TICK / elapsed)
            self._settled_lately = 0
            self._counting_since += elapsed
        return min(self._settled_per_tick, _MOST_AHEAD)

    def _recall_the_oldest(self) -> None:
        too_old = time.monotonic() - _LONGEST_HOLD
        for delivery in self.held:
            if delivery.received_at > too_old:
                return
            delivery.recall()
