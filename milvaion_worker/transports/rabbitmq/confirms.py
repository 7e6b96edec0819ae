"""Publishes on an aiormq channel, which still matches the broker's confirms and returns.

Its `basic_publish` spends much of its time on a lock, a timeout and a task, none of which a write
to a queue without a limit needs.
"""

import asyncio
import functools
import secrets
from collections.abc import Callable
from typing import Any

import aiormq
from aiormq.abc import ChannelFrame
from pamqp import commands, frame
from pamqp.body import ContentBody
from pamqp.header import ContentHeader

from milvaion_worker.transports.rabbitmq.properties import Properties

OnAnswer = Callable[[bool], None]
"""Told whether the broker confirmed. If not, the message may or may not have arrived."""


class ConfirmingChannel:
    def __init__(self, channel: aiormq.Channel) -> None:
        self._channel = channel
        self._unanswered: dict[asyncio.Future[Any], tuple[str, OnAnswer]] = {}

    def publish(
        self, exchange: str, key: str, body: bytes, properties: Properties, on_answer: OnAnswer
    ) -> None:
        channel, size = self._channel, self._channel.max_content_size
        properties.message_id = message_id = secrets.token_hex(16)  # A return names only this.
        parts = [ContentBody(body[start : start + size]) for start in range(0, len(body), size)]
        payload = b"".join(
            [
                _method_frame(channel.number, exchange, key),
                frame.marshal(ContentHeader(0, len(body), properties), channel.number),
                *(frame.marshal(part, channel.number) for part in parts),
            ]
        )

        channel.delivery_tag += 1
        answer = channel.confirmations[channel.delivery_tag] = channel.loop.create_future()
        channel.message_id_delivery_tag[message_id] = channel.delivery_tag
        self._unanswered[answer] = message_id, on_answer
        answer.add_done_callback(self._on_answer)
        channel.write_queue.put_nowait(ChannelFrame(payload, should_close=False))

    def fail_unconfirmed(self) -> None:
        """Call this once the channel has closed."""
        for answer in self._unanswered:
            answer.cancel()

    def _on_answer(self, answer: asyncio.Future[Any]) -> None:
        message_id, on_answer = self._unanswered.pop(answer)
        del self._channel.message_id_delivery_tag[message_id]
        on_answer(not (answer.cancelled() or answer.exception()))


@functools.lru_cache(maxsize=1024)
def _method_frame(channel: int, exchange: str, key: str) -> bytes:
    method = commands.Basic.Publish(exchange=exchange, routing_key=key, mandatory=True)
    return frame.marshal(method, channel)
