"""Publishes on one channel, so in order, and until the broker has confirmed."""

import asyncio
from collections.abc import Callable
from typing import NoReturn

import aiormq

from milvaion_worker.protocol.outgoing import Outgoing, Stream
from milvaion_worker.transports.rabbitmq.client import Channel
from milvaion_worker.transports.rabbitmq.connection import (
    connect,
    open_channel,
    run_until_one_fails,
    try_call,
)
from milvaion_worker.transports.rabbitmq.properties import PERSISTENT, TRANSIENT, Properties
from milvaion_worker.transports.rabbitmq.topology import ROUTES, Topology

_PAUSE_AFTER_FAILURE = 0.25


class Publisher:
    def __init__(self, url: str, topology: Topology) -> None:
        self._url = url
        self._topology = topology
        self._channel: aiormq.Channel | None = None
        self._is_open = asyncio.Event()
        self._has_failed = asyncio.Event()
        self._sending: set[asyncio.Task[bool]] = set()

    async def session(self, on_connected: Callable[[], None]) -> None:
        async with connect(self._url) as link, open_channel(link, confirms=True) as channel:
            await self._topology.declare(channel)
            # aio-pika's publish takes 240 µs of CPU to the underlying channel's 150 µs, and writes
            # a small integer header as one byte, where `Properties` writes the four of .NET.
            self._channel = await channel.get_underlay_channel()
            self._is_open.set()
            try:
                on_connected()
                await run_until_one_fails(channel.raise_when_closed(), self._redeclare(channel))
            finally:
                self._channel = None
                self._is_open.clear()

    def send(self, message: Outgoing) -> asyncio.Future[bool]:
        properties = Properties(
            content_type="application/json",
            delivery_mode=TRANSIENT if message.stream is Stream.HEARTBEAT else PERSISTENT,
        )
        if message.headers:
            properties.headers = dict(message.headers)
            properties.correlation_id = message.key
        publish = self.try_once if message.perishable else self._publish
        task = asyncio.create_task(publish(*ROUTES[message.stream], message.body, properties))
        self._sending.add(task)
        task.add_done_callback(self._sending.discard)
        return task

    async def try_once(self, exchange: str, key: str, body: bytes, properties: Properties) -> bool:
        """Without a confirm, the message may or may not have arrived."""
        if self._channel is None:
            return False
        publishing = self._channel.basic_publish(
            body,
            exchange=exchange,
            routing_key=key,
            properties=properties,
            mandatory=True,
            wait=False,
        )
        if await try_call(publishing):
            return True
        self._has_failed.set()
        return False

    async def wait_to_try_again(self) -> None:
        await asyncio.sleep(_PAUSE_AFTER_FAILURE)
        await self._is_open.wait()

    async def _redeclare(self, channel: Channel) -> NoReturn:
        while True:
            await self._has_failed.wait()
            self._has_failed.clear()
            # A publish failed on an open channel, most likely because a queue was deleted.
            await self._topology.declare(channel)

    async def _publish(self, exchange: str, key: str, body: bytes, properties: Properties) -> bool:
        while not await self.try_once(exchange, key, body, properties):
            await self.wait_to_try_again()
        return True
