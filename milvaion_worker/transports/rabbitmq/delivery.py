"""A job message that RabbitMQ has delivered and still holds for us."""

import math
import secrets
import time
from collections.abc import Awaitable, Callable
from typing import Any

from aiormq.abc import DeliveredMessage

from milvaion_worker.protocol.incoming import NOT_BEFORE_HEADER, read_job
from milvaion_worker.protocol.outgoing import Headers
from milvaion_worker.transports.interface import Delivery, Stage
from milvaion_worker.transports.rabbitmq.connection import try_call
from milvaion_worker.transports.rabbitmq.properties import PERSISTENT, Properties
from milvaion_worker.transports.rabbitmq.publisher import Publisher

_TOKEN_HEADER = "x-attempt-token"
"""New for each retry and each Defer, so that they differ from the message before."""
_COPY_HEADER = "x-redelivered"
"""Marks a message of which another copy may exist. It is true if that one may have run."""

# Copied into a new message, x-death can make RabbitMQ drop it as a cycle.
_BROKER_HEADERS = ("x-death", "x-first-death", "x-last-death", "x-delivery-count", "x-acquired")
_TIMESTAMP_PRECISION = 2.0


class RabbitMQDelivery(Delivery):
    def __init__(
        self,
        raw: DeliveredMessage,
        queue: str,
        publisher: Publisher,
        on_change: Callable[["RabbitMQDelivery"], None],
    ) -> None:
        """Raises `UnreadableMessage`."""
        properties = raw.header.properties
        headers = properties.headers or {}
        super().__init__(read_job(raw.body, headers, properties.correlation_id), raw.body, headers)
        self.received_at = time.monotonic()
        self.is_settled = False
        self.consumer_tag = raw.consumer_tag
        self._raw = raw
        self._queue = queue
        self._publisher = publisher
        self._on_change = on_change

        token = self.headers.get(_TOKEN_HEADER, "")
        sent_at = int(properties.timestamp.timestamp()) if properties.timestamp else ""
        self.key = f"{self.message.occurrence_id}:{self.message.retry_count}:{sent_at}:{token[:32]}"
        self.is_later_attempt = bool(token)
        self.key_is_reused_until = int(sent_at) + _TIMESTAMP_PRECISION if sent_at else math.inf
        self.is_redelivered = bool(raw.redelivered or headers.get(_COPY_HEADER))
        self.is_copy = _COPY_HEADER in headers
        self.may_have_twin = self.is_redelivered or self.is_copy
        if self.may_have_twin:  # While it is looked up, it does not wait for a slot.
            self.stage = Stage.PARKED
        if raw.redelivered:
            self.changed_hands_at = time.time()

    def enter(self, stage: Stage) -> None:
        if stage is not self.stage:
            super().enter(stage)
            self._on_change(self)

    async def ack(self) -> None:
        await self._settle(self._raw.channel.basic_ack)

    async def requeue(self) -> None:
        await self._settle(self._raw.channel.basic_nack)

    async def hand_back(self) -> None:
        # A nack would count toward a quorum queue's delivery limit.
        properties = self._copy_properties({_COPY_HEADER: self.is_redelivered})
        while not self.is_lost and not await self._try_to_publish(properties):
            await self._publisher.wait_to_try_again()
        await self.ack()

    async def publish_retry(self, headers: Headers) -> None:
        changes = {NOT_BEFORE_HEADER: None, _TOKEN_HEADER: secrets.token_hex(8), **headers}
        is_copy = None
        while not await self._try_to_publish(
            self._copy_properties(changes | {_COPY_HEADER: is_copy})
        ):
            is_copy = False  # Marked from now on, since the unconfirmed one may have arrived.
            await self._publisher.wait_to_try_again()

    async def _try_to_publish(self, properties: Properties) -> bool:
        return await self._publisher.try_once("", self._queue, self.body, properties)

    def _copy_properties(self, changes: dict[str, Any]) -> Properties:
        """A change to `None` removes a header."""
        original = self._raw.header.properties
        headers = {
            name: value
            for name, value in ((original.headers or {}) | changes).items()
            if value is not None and not name.startswith(_BROKER_HEADERS)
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
        self.is_lost = not await try_call(method(self._raw.delivery_tag, wait=False))
        self.is_settled = True
        self._on_change(self)
