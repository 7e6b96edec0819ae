"""Takes the jobs whose hop has ended, only to send them on.

It has a channel of its own, so that neither a backlog of jobs nor a flood of hops delays the other.
"""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from aiormq.abc import DeliveredMessage

from milvaion_worker.protocol.incoming import header_text
from milvaion_worker.transports.interface import Receive
from milvaion_worker.transports.rabbitmq.connection import try_call
from milvaion_worker.transports.rabbitmq.delay_queues import JOB_QUEUE_HEADER, DelayQueues
from milvaion_worker.transports.rabbitmq.delivery import RabbitMQDelivery, reject
from milvaion_worker.transports.rabbitmq.job_publisher import JobPublisher
from milvaion_worker.transports.rabbitmq.queue_channel import QueueChannel

_PREFETCH = 64
"""With more ended hops in hand at once, the event loop would be late to start a new job."""
_BATCH_SECONDS = 0.05
"""Hops that share the turns of the event loop take much less CPU than each would alone."""
_TOUCH_EVERY = 30.0


class HopConsumer:
    def __init__(self, queues: DelayQueues, publisher: JobPublisher) -> None:
        self.channel: QueueChannel | None = None
        self._queues = queues
        self._publisher = publisher
        self._receive: Receive
        self._is_wanted = False
        self._consuming: asyncio.Task[None] | None = None
        self._held: set[RabbitMQDelivery] = set()
        self._batch: list[RabbitMQDelivery] = []

    def start(self, receive: Receive) -> None:
        self._receive, self._is_wanted = receive, True
        self._consume_if_wanted()

    async def stop(self) -> None:
        self._is_wanted = False
        self._pass_batch_on()
        if self.channel and self._consuming:
            await try_call(self.channel.call(self._cancel(self.channel, self._consuming)))

    async def count(self) -> int | None:
        if not (channel := self.channel):
            return None
        counting = asyncio.ensure_future(channel.call(self._count(channel)))
        return counting.result() if await try_call(counting) else None

    @asynccontextmanager
    async def subscribe(self, channel: QueueChannel) -> AsyncIterator[None]:
        """Take ended hops during the block. At its end, their deliveries are lost."""
        await channel.fail_when_a_consumer_is_cancelled()
        self.channel = channel
        self._consume_if_wanted()
        touching = asyncio.create_task(self._keep_touching(channel))
        try:
            yield
        finally:
            touching.cancel()
            held, self._held = self._held, set()
            self.channel = self._consuming = None
            for delivery in held:
                delivery.lose()

    def _consume_if_wanted(self) -> None:
        if self.channel and self._is_wanted:
            self._consuming = self.channel.start(self._consume(self.channel))

    async def _consume(self, channel: QueueChannel) -> None:
        await channel.channel.set_qos(prefetch_count=_PREFETCH)
        for queue in self._queues.of_ended_hops:
            await channel.consume(queue.name, queue.name, partial(self._on_message, channel))

    async def _cancel(self, channel: QueueChannel, consuming: asyncio.Task[None]) -> None:
        await consuming
        for queue in self._queues.of_ended_hops:
            await channel.cancel(queue.name, queue.name)

    async def _keep_touching(self, channel: QueueChannel) -> None:
        while True:
            await asyncio.sleep(_TOUCH_EVERY)
            if self._is_wanted:
                await asyncio.wait((channel.start(self._touch(channel)),))

    async def _touch(self, channel: QueueChannel) -> None:
        """A policy with `expires` deletes a quorum queue that nobody reads, even if it is declared.

        Reading one ends the hop of its first message early, which does no harm.
        """
        for hop_queue in self._queues.of_hop.values():
            queue = await channel.channel.get_queue(hop_queue.name, ensure=False)
            if first := await queue.get(fail=False, timeout=None):
                await first.reject()

    async def _count(self, channel: QueueChannel) -> int:
        return sum([await queue.count_ready(channel.channel) for queue in self._queues.all.members])

    async def _on_message(self, channel: QueueChannel, raw: DeliveredMessage) -> None:
        if channel is not self.channel:
            return  # The channel is closing, which returns the message.
        try:
            job_queue = header_text((raw.header.properties.headers or {})[JOB_QUEUE_HEADER])
            if job_queue != raw.routing_key:
                self._publisher.note_changed_routing_key()
            delivery = RabbitMQDelivery(raw, job_queue, self._publisher, self._on_change)
        except Exception:  # A reject leads to the job queue, whose consumer says what is wrong.
            await reject(raw)
        else:
            self._held.add(delivery)
            self._add_to_batch(delivery)

    def _add_to_batch(self, delivery: RabbitMQDelivery) -> None:
        if not self._batch:
            asyncio.get_running_loop().call_later(_BATCH_SECONDS, self._pass_batch_on)
        self._batch.append(delivery)
        is_due = (delivery.message.not_before or 0) < time.time() + _BATCH_SECONDS
        if is_due or len(self._batch) >= _PREFETCH // 2 or not self._is_wanted:
            self._pass_batch_on()

    def _pass_batch_on(self) -> None:
        batch, self._batch = self._batch, []
        for delivery in batch:
            delivery.move()
            self._receive(delivery)

    def _on_change(self, delivery: RabbitMQDelivery) -> None:
        if delivery.is_settled:
            self._held.discard(delivery)
