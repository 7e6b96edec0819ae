"""Takes job messages from all the worker's queues, over one channel."""

import asyncio
import functools
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from aiormq.abc import DeliveredMessage

from milvaion_worker.protocol.incoming import UnreadableMessage
from milvaion_worker.transports.interface import MOST_HELD, Logger, Receive, Stage
from milvaion_worker.transports.problems import Cause, diagnose
from milvaion_worker.transports.rabbitmq.client import Channel
from milvaion_worker.transports.rabbitmq.connection import (
    connect,
    open_channel,
    run_until_one_fails,
    try_call,
)
from milvaion_worker.transports.rabbitmq.delivery import RabbitMQDelivery
from milvaion_worker.transports.rabbitmq.publisher import Publisher
from milvaion_worker.transports.rabbitmq.subscription import TICK, QueueSubscription
from milvaion_worker.transports.rabbitmq.topology import Topology

_TIME_TO_FLUSH = 1.0
_OFFERS_PER_TICK = 10
_LONGEST_COOLDOWN = 5.0
"""A cooldown must end by itself, since a slot may have come free just before it began."""


class Consumer:
    def __init__(self, url: str, topology: Topology, publisher: Publisher, logger: Logger) -> None:
        self._url = url
        self._topology = topology
        self._publisher = publisher
        self._logger = logger
        self._receive: Receive | None = None
        self._is_wanted = False
        self._is_suspended = False
        self._channel: Channel | None = None
        self._subscriptions: list[QueueSubscription] = []
        self._cooldowns: dict[QueueSubscription, float] = {}
        """These handed jobs back, and would get them again if they consumed with no slot free."""
        self._needs_attention = asyncio.Event()
        self._is_paused = asyncio.Event()
        self._is_paused.set()
        self._is_ticking = False
        self._failure: Exception | None = None
        """A callback leaves an error here, for the session to raise."""

    def start(self, receive: Receive) -> None:
        self._receive = receive
        self._is_wanted = True
        self._needs_attention.set()

    async def stop(self) -> None:
        self._is_wanted = False
        self._needs_attention.set()
        await self._is_paused.wait()

    def set_suspended(self, is_suspended: bool) -> None:
        self._is_suspended = is_suspended
        self._needs_attention.set()

    async def flush(self) -> None:
        """An ack has no reply, so only the reply to a later call shows that it has arrived."""
        if self._channel:
            await try_call(self._channel.set_qos(prefetch_count=1, timeout=_TIME_TO_FLUSH))

    async def is_empty(self) -> bool:
        counting = asyncio.gather(*(each.count_queued() for each in self._subscriptions))
        return bool(self._subscriptions) and await try_call(counting) and not any(counting.result())

    async def session(self, on_connected: Callable[[], None]) -> None:
        async with connect(self._url) as link, open_channel(link) as channel:
            await self._topology.declare(channel)
            underlay = await channel.get_underlay_channel()  # aio-pika does not pass cancels on.
            underlay.on_consumer_cancel_callbacks.add(self._on_cancelled_by_broker)
            self._channel, self._failure = channel, None
            self._subscriptions = [
                QueueSubscription(channel, q, self._on_message) for q in self._topology.taken_queues
            ]
            try:
                on_connected()
                await run_until_one_fails(channel.raise_when_closed(), self._keep_regulating())
            finally:
                self._lose_everything()

    async def _keep_regulating(self) -> NoReturn:
        while not self._failure:
            await self._regulate()
            # A subscription's last job can end during its pause, and then nothing wakes us.
            is_unsteady = any(s.held or s.could_resume for s in self._subscriptions)
            self._is_ticking = is_unsteady or bool(self._cooldowns)
            with suppress(TimeoutError):
                async with asyncio.timeout(TICK if self._is_ticking else None):
                    await self._needs_attention.wait()
            self._needs_attention.clear()
        raise self._failure

    async def _regulate(self) -> None:
        if not self._is_wanted:
            for subscription in self._subscriptions:
                await subscription.pause()
            self._is_paused.set()
            return
        if self._is_suspended:
            for subscription in self._subscriptions:
                await subscription.regulate(room=0)
                subscription.recall_waiting_jobs()
            return
        self._is_paused.clear()
        now = time.monotonic()
        self._cooldowns = {s: until for s, until in self._cooldowns.items() if until > now}
        held = sum(d.stage is not Stage.RUNNING for s in self._subscriptions for d in s.held)
        for subscription in self._subscriptions:
            await subscription.regulate(0 if subscription in self._cooldowns else MOST_HELD - held)
        stalled = [s for s in self._subscriptions if s.is_stalled and s.offered_at < now - TICK]
        for subscription in sorted(stalled, key=lambda s: s.offered_at)[:_OFFERS_PER_TICK]:
            if await subscription.offer_waiting_jobs():
                self._cooldowns[subscription] = now + _LONGEST_COOLDOWN

    async def _on_message(self, subscription: QueueSubscription, raw: DeliveredMessage) -> None:
        """aiormq swallows what this raises, and the message would fill the window for good."""
        queue = subscription.queue.name
        try:
            self._take(subscription, raw)
            return
        except UnreadableMessage as why:
            self._logger.warning("Dead-lettering a message in %s: %s", queue, why)
        except Exception as error:
            if diagnose(error).cause is Cause.SHORTAGE:
                self._end_session(error)  # The broker then redelivers the message.
                return
            # A requeued message would meet the same bug again at once.
            self._logger.error(
                "Dead-lettering a message in %s after an internal error", queue, exc_info=error
            )
        await raw.channel.basic_reject(raw.delivery_tag or 0, requeue=False, wait=False)

    def _take(self, subscription: QueueSubscription, raw: DeliveredMessage) -> None:
        on_change = functools.partial(self._on_change, subscription)
        delivery = RabbitMQDelivery(raw, subscription.queue.name, self._publisher, on_change)
        if self._receive and subscription in self._subscriptions:
            self._receive(delivery)
            subscription.track(delivery)
            if not self._is_ticking:
                self._is_ticking = True
                self._needs_attention.set()

    def _on_change(self, subscription: QueueSubscription, delivery: RabbitMQDelivery) -> None:
        subscription.track(delivery)
        if self._cooldowns and delivery.stage is Stage.REPORTING and not delivery.is_settled:
            self._cooldowns.clear()
            self._needs_attention.set()
        is_in_transit = delivery.is_copy and delivery.stage is Stage.WAITING
        if delivery.stage is Stage.PARKED or is_in_transit or subscription.could_resume:
            self._needs_attention.set()

    def _on_cancelled_by_broker(self, _frame: object) -> None:
        self._end_session(
            ConnectionError("it cancelled a consumer, as it does when a queue is deleted")
        )

    def _end_session(self, failure: Exception) -> None:
        self._failure = failure
        self._needs_attention.set()

    def _lose_everything(self) -> None:
        subscriptions, self._subscriptions, self._channel = self._subscriptions, [], None
        self._is_paused.set()
        for subscription in subscriptions:
            for delivery in subscription.held:
                delivery.lose()
