"""Publishes on one channel, so in order, and until the broker has confirmed."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress

import aiormq

from milvaion_worker.protocol.outgoing import Outgoing, Stream
from milvaion_worker.transports.rabbitmq.connection import open_channel, try_call
from milvaion_worker.transports.rabbitmq.hosts import Hosts
from milvaion_worker.transports.rabbitmq.properties import PERSISTENT, TRANSIENT, Properties
from milvaion_worker.transports.rabbitmq.queue_keeper import QueueKeeper
from milvaion_worker.transports.rabbitmq.topology import ROUTES, destination

_PAUSE_AFTER_FAILURE = 0.25
_LONGEST_WAIT_FOR_A_QUEUE = 5.0


class Publisher:
    def __init__(self, hosts: Hosts, keepers: Mapping[str, QueueKeeper]) -> None:
        """`keepers` has the queues that this instance declares, by their names."""
        self.may_register = asyncio.Event()
        """Set while the job queues are declared: the scheduler dispatches to whoever registers."""
        self._hosts = hosts
        self._keepers = keepers
        self._channel: aiormq.Channel | None = None
        self._is_open = asyncio.Event()
        self._sending: set[asyncio.Task[bool]] = set()

    async def session(self, on_connected: Callable[[], None]) -> None:
        async with self._hosts.connect() as link, open_channel(link, confirms=True) as channel:
            # aio-pika's publish takes 240 µs of CPU to the underlying channel's 150 µs, and writes
            # a small integer header as one byte, where `Properties` writes the four of .NET.
            self._channel = await channel.get_underlay_channel()
            self._is_open.set()
            try:
                on_connected()
                await channel.raise_when_closed()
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
        task = asyncio.create_task(self._publish(message, properties))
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
        if keeper := self._keepers.get(destination(exchange, key)):
            keeper.check_soon()
        return False

    async def wait_to_try_again(self, queue: str) -> None:
        await asyncio.sleep(_PAUSE_AFTER_FAILURE)
        if keeper := self._keepers.get(queue):
            with suppress(TimeoutError):  # Thousands of messages may wait for a queue that is down.
                async with asyncio.timeout(_LONGEST_WAIT_FOR_A_QUEUE):
                    await keeper.is_available.wait()
        await self._is_open.wait()

    async def _publish(self, message: Outgoing, properties: Properties) -> bool:
        route = ROUTES[message.stream]
        while True:
            if message.stream is Stream.REGISTRATION:
                await self.may_register.wait()
            is_confirmed = await self.try_once(*route, message.body, properties)
            if is_confirmed or message.perishable:
                return is_confirmed
            await self.wait_to_try_again(destination(*route))
