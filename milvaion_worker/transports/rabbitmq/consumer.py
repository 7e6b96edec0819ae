"""Takes job messages from all the worker's queues, each over its own channel."""

import asyncio
import functools
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import NoReturn

from aiormq.abc import DeliveredMessage

from milvaion_worker.protocol.incoming import UnreadableMessage
from milvaion_worker.transports.interface import MOST_HELD, Logger, Receive, Stage
from milvaion_worker.transports.problems import Cause, diagnose
from milvaion_worker.transports.rabbitmq.connection import try_call
from milvaion_worker.transports.rabbitmq.delivery import RabbitMQDelivery, reject
from milvaion_worker.transports.rabbitmq.job_publisher import JobPublisher
from milvaion_worker.transports.rabbitmq.queue_channel import QueueChannel
from milvaion_worker.transports.rabbitmq.subscription import TICK, QueueSubscription
from milvaion_worker.transports.rabbitmq.topology import JobQueue

_LONGEST_WAIT_HERE = 1.0
"""A job may seem this early merely because the clock of the instance that sent it differs."""
_OFFERS_PER_TICK = 10
_LONGEST_COOLDOWN = 5.0
"""A cooldown must end by itself, since a slot may have come free just before it began."""


class Consumer:
    def __init__(self, queues: Sequence[JobQueue], publisher: JobPublisher, logger: Logger) -> None:
        self._queues = queues
        self._publisher = publisher
        self._logger = logger
        self._receive: Receive | None = None
        self._on_acks_in_doubt: Callable[[], None] = lambda: None
        self._is_wanted = False
        self._is_suspended = False
        self._subscriptions: list[QueueSubscription] = []
        """Ordered by rank. The list is replaced, never changed, since loops over it await."""
        self._cooldowns: dict[QueueSubscription, float] = {}
        """When each subscription that handed jobs back may consume again, if no slot frees up."""
        self._needs_attention = asyncio.Event()
        self._is_paused = asyncio.Event()
        self._is_paused.set()
        self._is_ticking = False

    def start(self, receive: Receive, on_acks_in_doubt: Callable[[], None]) -> None:
        self._receive, self._on_acks_in_doubt = receive, on_acks_in_doubt
        self._is_wanted = True
        self._needs_attention.set()

    async def stop(self) -> None:
        self._is_wanted = False
        self._needs_attention.set()
        if self._subscriptions:
            await self._is_paused.wait()

    def set_suspended(self, is_suspended: bool) -> None:
        self._is_suspended = is_suspended
        self._needs_attention.set()

    @property
    def channels(self) -> list[QueueChannel]:
        return [subscription.channel for subscription in self._subscriptions]

    async def is_empty(self) -> bool:
        if not self._subscriptions or len(self._subscriptions) < len(self._queues):
            return False  # A queue that is down may hold jobs.
        counting = asyncio.gather(*(each.count_queued() for each in self._subscriptions))
        return await try_call(counting) and not any(counting.result())

    @asynccontextmanager
    async def subscribe(self, queue: JobQueue, channel: QueueChannel) -> AsyncIterator[None]:
        """Take jobs from a queue during the block. At its end, their deliveries are lost."""
        await channel.fail_when_a_consumer_is_cancelled()
        subscription = QueueSubscription(channel, queue, self._on_message)
        self._subscriptions = sorted(
            [*self._subscriptions, subscription], key=lambda each: each.queue.rank or 0
        )
        self._needs_attention.set()
        try:
            yield
        except Exception:
            self._on_acks_in_doubt()
            raise
        finally:
            self._subscriptions = [each for each in self._subscriptions if each is not subscription]
            self._note_if_paused()
            for delivery in subscription.held:
                delivery.lose()

    async def keep_regulating(self) -> NoReturn:
        while True:
            await self._regulate()
            self._note_if_paused()
            # A subscription's last job can end during its pause, and then nothing wakes us.
            is_unsteady = any(s.held or s.could_resume or s.is_busy for s in self._subscriptions)
            self._is_ticking = is_unsteady or bool(self._cooldowns)
            with suppress(TimeoutError):
                async with asyncio.timeout(TICK if self._is_ticking else None):
                    await self._needs_attention.wait()
            self._needs_attention.clear()

    async def _regulate(self) -> None:
        if self._is_suspended or not self._is_wanted:
            for subscription in self._subscriptions:
                await subscription.regulate(0, len(self._queues))
                if self._is_wanted:
                    subscription.recall_waiting_jobs()
            return
        self._is_paused.clear()
        now = time.monotonic()
        self._cooldowns = {s: until for s, until in self._cooldowns.items() if until > now}
        held = sum(subscription.room_taken for subscription in self._subscriptions)
        for subscription in self._subscriptions:
            room = 0 if subscription in self._cooldowns else MOST_HELD - held
            await subscription.regulate(room, len(self._queues))
        stalled = [s for s in self._subscriptions if s.is_stalled and s.offered_at < now - TICK]
        for subscription in sorted(stalled, key=lambda s: s.offered_at)[:_OFFERS_PER_TICK]:
            await subscription.offer_waiting_jobs(functools.partial(self._cool_down, subscription))

    def _cool_down(self, subscription: QueueSubscription) -> None:
        self._cooldowns[subscription] = time.monotonic() + _LONGEST_COOLDOWN

    def _note_if_paused(self) -> None:
        if not self._is_wanted and all(each.is_paused for each in self._subscriptions):
            self._is_paused.set()

    async def _on_message(self, subscription: QueueSubscription, raw: DeliveredMessage) -> None:
        """aiormq swallows what this raises, and the message would fill the window for good."""
        if subscription not in self._subscriptions:
            return  # Its channel is closing, which returns the message.
        queue = subscription.queue.name
        try:
            self._take(subscription, raw)
            return
        except UnreadableMessage as why:
            self._logger.warning("Dead-lettering a message in %s: %s", queue, why)
        except Exception as error:
            if diagnose(error).cause is Cause.SHORTAGE:
                subscription.channel.fail(error)  # The broker then redelivers the message.
                return
            # A requeued message would meet the same bug again at once.
            self._logger.error(
                "Dead-lettering a message in %s after an internal error", queue, exc_info=error
            )
        await reject(raw)

    def _take(self, subscription: QueueSubscription, raw: DeliveredMessage) -> None:
        on_change = functools.partial(self._on_change, subscription)
        delivery = RabbitMQDelivery(raw, subscription.queue.name, self._publisher, on_change)
        time_left = (delivery.message.not_before or 0) - time.time()
        if time_left > _LONGEST_WAIT_HERE and self._publisher.can_delay:
            delivery.move()
        if self._receive:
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
        if delivery.is_idle or is_in_transit or subscription.could_resume:
            self._needs_attention.set()
