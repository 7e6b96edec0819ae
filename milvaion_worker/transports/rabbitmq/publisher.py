"""Publishes on one channel, so in order, and until the broker has confirmed."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial

from milvaion_worker.protocol.outgoing import Outgoing, Stream
from milvaion_worker.transports.rabbitmq.confirms import ConfirmingChannel, OnAnswer
from milvaion_worker.transports.rabbitmq.connection import open_channel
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
        self._channel: ConfirmingChannel | None = None
        self._is_open = asyncio.Event()
        self._waiting: set[asyncio.Task[None]] = set()

    async def session(self, on_connected: Callable[[], None]) -> None:
        async with (
            self._hosts.connect() as connection,
            open_channel(connection, confirms=True) as channel,
        ):
            self._channel = confirming = ConfirmingChannel(await channel.get_underlay_channel())
            self._is_open.set()
            try:
                on_connected()
                await channel.raise_when_closed()
            finally:
                self._channel = None
                self._is_open.clear()
                confirming.fail_unconfirmed()

    def send(self, message: Outgoing) -> asyncio.Future[bool]:
        sent: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._try_to_send(message, sent)
        return sent

    async def try_once(self, exchange: str, key: str, body: bytes, properties: Properties) -> bool:
        """Without a confirm, the message may or may not have arrived."""
        answer: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._publish(exchange, key, body, properties, partial(_answer, answer))
        return await answer

    async def wait_to_try_again(self, queue: str) -> None:
        await asyncio.sleep(_PAUSE_AFTER_FAILURE)
        if keeper := self._keepers.get(queue):
            with suppress(TimeoutError):  # Thousands of messages may wait for a queue that is down.
                async with asyncio.timeout(_LONGEST_WAIT_FOR_A_QUEUE):
                    await keeper.is_available.wait()
        await self._is_open.wait()

    def _try_to_send(self, message: Outgoing, sent: asyncio.Future[bool]) -> None:
        if message.stream is Stream.REGISTRATION and not self.may_register.is_set():
            self._send_after(self.may_register.wait, message, sent)
            return
        properties = Properties(
            content_type="application/json",
            delivery_mode=TRANSIENT if message.stream is Stream.HEARTBEAT else PERSISTENT,
        )
        if message.headers:
            properties.headers = dict(message.headers)
            properties.correlation_id = message.key
        on_answer = partial(self._on_answer, message, sent)
        self._publish(*ROUTES[message.stream], message.body, properties, on_answer)

    def _on_answer(self, message: Outgoing, sent: asyncio.Future[bool], is_confirmed: bool) -> None:
        if is_confirmed or message.perishable:
            _answer(sent, is_confirmed)
        else:
            queue = destination(*ROUTES[message.stream])
            self._send_after(partial(self.wait_to_try_again, queue), message, sent)

    def _send_after(
        self, wait: Callable[[], Awaitable[object]], message: Outgoing, sent: asyncio.Future[bool]
    ) -> None:
        async def send() -> None:
            await wait()
            try:
                if not sent.cancelled():
                    self._try_to_send(message, sent)
            except Exception as error:
                sent.set_exception(error)

        task = asyncio.create_task(send())
        self._waiting.add(task)
        task.add_done_callback(self._waiting.discard)

    def _publish(
        self, exchange: str, key: str, body: bytes, properties: Properties, on_answer: OnAnswer
    ) -> None:
        def check_queue(is_confirmed: bool) -> None:
            if not is_confirmed and (keeper := self._keepers.get(destination(exchange, key))):
                keeper.check_soon()
            on_answer(is_confirmed)

        if self._channel:
            self._channel.publish(exchange, key, body, properties, check_queue)
        else:
            on_answer(False)


def _answer(future: asyncio.Future[bool], is_confirmed: bool) -> None:
    if not future.cancelled():
        future.set_result(is_confirmed)
