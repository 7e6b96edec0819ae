"""A job message that RabbitMQ has delivered and still holds for us."""

import math
import secrets
import time
from collections.abc import Awaitable, Callable
from typing import Any

from aiormq.abc import DeliveredMessage

from milvaion_worker.protocol.incoming import HEADERS_OF_ONE_ATTEMPT, read_job
from milvaion_worker.protocol.outgoing import Headers
from milvaion_worker.transports.interface import Delivery, Identity, Stage
from milvaion_worker.transports.rabbitmq.connection import try_call
from milvaion_worker.transports.rabbitmq.delay_queues import JOB_QUEUE_HEADER, UNREAD_HEADER
from milvaion_worker.transports.rabbitmq.job_publisher import JobPublisher
from milvaion_worker.transports.rabbitmq.properties import PERSISTENT, Properties

_TOKEN_HEADER = "x-attempt-token"
"""A random value for each retry and each Defer, so that each has a key of its own."""
_COPY_HEADER = "x-redelivered"
"""Marks a message that may have another copy. The value is true if that copy may have run."""
_COPY_THAT_HAS_NOT_RUN: dict[str, bool | None] = {_COPY_HEADER: False}

# Copied into a new message, x-death can make RabbitMQ drop it as a cycle.
_BROKER_HEADERS = ("x-death", "x-first-death", "x-last-death", "x-delivery-count", "x-acquired")
_DROPPED_HEADERS = (*_BROKER_HEADERS, JOB_QUEUE_HEADER, UNREAD_HEADER)
_TIMESTAMP_PRECISION = 2.0


async def reject(raw: DeliveredMessage) -> None:
    """RabbitMQ then passes the message to its queue's dead-letter exchange."""
    await raw.channel.basic_reject(raw.delivery_tag or 0, requeue=False, wait=False)


class RabbitMQDelivery(Delivery):
    def __init__(
        self,
        raw: DeliveredMessage,
        queue: str,
        publisher: JobPublisher,
        on_change: Callable[["RabbitMQDelivery"], None],
    ) -> None:
        """Raises `UnreadableMessage`."""
        properties = raw.header.properties
        headers = properties.headers or {}
        super().__init__(read_job(raw.body, headers, properties.correlation_id), raw.body, headers)
        self.received_at = time.monotonic()
        self.is_settled = False
        self._is_between_hops = False
        self.consumer_tag = raw.consumer_tag
        self._raw = raw
        self._queue = queue
        self._publisher = publisher
        self.on_change = on_change

        token = self.headers.get(_TOKEN_HEADER, "")
        sent_at = int(properties.timestamp.timestamp()) if properties.timestamp else ""
        is_redelivered = bool(raw.redelivered or headers.get(_COPY_HEADER))
        self.is_copy = _COPY_HEADER in headers
        self.identity = Identity(
            key=f"{self.message.occurrence_id}:{self.message.retry_count}:{sent_at}:{token[:32]}",
            is_redelivered=is_redelivered,
            may_be_duplicate=is_redelivered or self.is_copy,
            has_hopped=bool(self.message.not_before),
            handed_over_at=time.time() if raw.redelivered else 0.0,
            key_reused_until=int(sent_at) + _TIMESTAMP_PRECISION if sent_at else math.inf,
            is_later_attempt=bool(token),
        )
        self.stage = Stage.PARKED if self.identity.may_be_duplicate else Stage.WAITING

    @property
    def is_idle(self) -> bool:
        """The job waits for something other than a slot, so it must not keep other messages out."""
        return self.stage in (Stage.PARKED, Stage.LIMITED, Stage.HELD)

    def move(self) -> None:
        """Recall a waiting job, so that it goes on its next hop, or to its queue if it is due."""
        self._is_between_hops = True
        self.recall()

    async def ack(self) -> None:
        await self._settle(self._raw.channel.basic_ack)

    async def requeue(self) -> None:
        await self._settle(self._raw.channel.basic_nack)

    async def hand_back(self) -> None:
        await self.hold({})

    async def hold(self, headers: Headers) -> None:
        # A nack would count toward a quorum queue's delivery limit.
        if self._is_between_hops or headers:
            mark = _COPY_THAT_HAS_NOT_RUN if self.identity.is_redelivered else {}
        else:
            mark = {_COPY_HEADER: self.identity.is_redelivered}
        properties = self._copy_properties({**mark, **headers})
        while not self.is_lost and not await self._try_to_publish(properties):
            await self._publisher.wait_to_try_again(self._queue)
        await self.ack()

    async def publish_retry(self, headers: Headers) -> None:
        removed = dict.fromkeys(HEADERS_OF_ONE_ATTEMPT)
        changes = {**removed, _TOKEN_HEADER: secrets.token_hex(8), **headers}
        mark: dict[str, bool | None] = {_COPY_HEADER: None}
        while not await self._try_to_publish(self._copy_properties({**changes, **mark})):
            mark = _COPY_THAT_HAS_NOT_RUN  # The unconfirmed retry may have arrived.
            await self._publisher.wait_to_try_again(self._queue)

    async def _try_to_publish(self, properties: Properties) -> bool:
        return await self._publisher.try_once(self._queue, self.message, self.body, properties)

    def _copy_properties(self, changes: dict[str, Any]) -> Properties:
        """A change to `None` removes a header."""
        original = self._raw.header.properties
        headers = {
            name: value
            for name, value in ((original.headers or {}) | changes).items()
            if value is not None and not name.startswith(_DROPPED_HEADERS)
        }
        return Properties(
            content_type="application/json",
            delivery_mode=PERSISTENT,
            headers=headers,
            correlation_id=self.message.occurrence_id,
            priority=original.priority,
            timestamp=original.timestamp,
        )

    async def _settle(self, method: Callable[..., Awaitable[None]]) -> None:
        # A lost delivery's channel may be closing, and a frame after that ends the connection.
        if self.is_lost or not await try_call(method(self._raw.delivery_tag, wait=False)):
            self.lose()
        self.is_settled = True
        self.on_change(self)
