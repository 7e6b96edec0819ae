"""aio-pika's classes, with what a worker needs changed. The app's own connections keep theirs."""

import asyncio
from typing import Any, NoReturn, cast

import aio_pika
import aiormq
from aio_pika.abc import TimeoutType, UnderlayConnection, get_exchange_name
from aio_pika.exchange import ExchangeParamType
from aio_pika.tools import OneShotCallback
from aiormq.abc import AbstractChannel, ExceptionType
from aiormq.connection import (
    FrameReceiver,
    TCPTransportFactory,
    TLSTransportFactory,
    TransportFactory,
)
from pamqp import commands
from pamqp.common import Arguments
from yarl import URL

from milvaion_worker.transports.rabbitmq.frames import (
    BindQueue,
    DeclareQueue,
    GatheringWriter,
    read_frames,
)

_FRAMES_PER_TURN = 90
"""The frames of thirty deliveries. More would delay the first, which waits until all are read."""


class Queue(aio_pika.Queue):
    """Sends its own frames, since aio-pika raises ValueError for a name such as "Grüße (neu)"."""

    channel: "Channel"

    async def declare(self, timeout: TimeoutType = None) -> commands.Queue.DeclareOk:
        frame = DeclareQueue(
            queue=self.name,
            passive=self.passive,
            durable=self.durable,
            exclusive=self.exclusive,
            auto_delete=self.auto_delete,
            arguments=self.arguments,
        )
        underlay = await self.channel.get_underlay_channel()
        self.declaration_result = await underlay.rpc(frame, timeout)
        return self.declaration_result

    async def bind(
        self,
        exchange: ExchangeParamType,
        routing_key: str | None = None,
        *,
        arguments: Arguments = None,
        timeout: TimeoutType = None,
    ) -> commands.Queue.BindOk:
        frame = BindQueue(
            queue=self.name,
            exchange=get_exchange_name(exchange),
            routing_key=self.name if routing_key is None else routing_key,
            arguments=arguments,
        )
        underlay = await self.channel.get_underlay_channel()
        return await underlay.rpc(frame, timeout)


class Channel(aio_pika.Channel):
    QUEUE_CLASS = Queue

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._close_reason: BaseException | None = None
        self.close_callbacks.add(self._note_close_reason)

    async def get_underlay_channel(self) -> aiormq.Channel:
        return cast(aiormq.Channel, await super().get_underlay_channel())

    async def raise_when_closed(self) -> NoReturn:
        await self.closed()
        raise self._close_reason or ConnectionError("the channel was closed")

    def _note_close_reason(self, _channel: object, reason: BaseException | None) -> None:
        self._close_reason = reason


class Connection(aio_pika.Connection):
    CHANNEL_CLASS = Channel

    def __init__(self, url: URL) -> None:
        super().__init__(url)
        self._sockets = _AbortableSockets()
        self._underlay = _UnderlayConnection(url, transport_factory=self._sockets)
        self.vhost = self._underlay.vhost

    @property
    def is_open(self) -> bool:
        """`is_closed` stays False when the broker or the network ends the connection."""
        return self._underlay.is_opened

    async def connect(self, timeout: TimeoutType = None) -> None:
        """As in aio-pika, which has no way to choose the class of the underlying connection."""
        on_close = OneShotCallback(self._on_connection_close)
        self._underlay.watch_closing().add_done_callback(on_close)
        self.transport = UnderlayConnection(self._underlay, on_close)
        async with asyncio.timeout(timeout):
            await self._underlay.connect()
        await self._on_connected()

    async def raise_when_closed(self) -> NoReturn:
        await self._underlay.watch_closing()
        raise ConnectionError("the connection was closed")

    def abort(self) -> None:
        """Close the socket at once, and drop what it has not sent."""
        self._sockets.abort()


class _UnderlayConnection(aiormq.Connection):
    FRAME_BUFFER_SIZE = 0
    """No limit. With aiormq's 10, it drops its Channel.CloseOk when more channels than that are
    refused at once, and RabbitMQ ends the connection when one of them is opened again."""

    async def _Connection__reader(self, frame_receiver: FrameReceiver) -> None:
        """The private method that reads all frames after the login. aiormq has no other hook."""
        read_all = super()._Connection__reader  # type: ignore[misc]
        await read_all(read_frames(frame_receiver.reader))

    async def channel(self, *arguments: Any, **options: Any) -> AbstractChannel:
        """With aiormq's buffer of 10 frames, a backlog is taken in three deliveries at a time."""
        options["frame_buffer_size"] = _FRAMES_PER_TURN
        return await super().channel(*arguments, **options)

    def watch_closing(self) -> asyncio.Future[None]:
        return super().closing

    @property
    def closing(self) -> asyncio.Future[None]:
        """Never done. aio-pika watches this for each channel, and never lets go: 4 kB a channel.

        It need not watch, since a channel closes with its connection.
        """
        return self.loop.create_future()

    async def close(
        self, exc: ExceptionType | None = asyncio.CancelledError, timeout: TimeoutType = None
    ) -> None:
        """Always pass an error, or at the end of the stream aiormq raises a bare `Exception`."""
        await super().close(exc or ConnectionError("the connection was closed"), timeout)


class _AbortableSockets(TransportFactory):
    _writer: asyncio.StreamWriter | None = None

    async def create(
        self, url: URL, **options: Any
    ) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        factory = TLSTransportFactory() if url.scheme == "amqps" else TCPTransportFactory()
        reader, self._writer = await factory.create(url, **options)
        return reader, cast(asyncio.StreamWriter, GatheringWriter(self._writer))

    def abort(self) -> None:
        if self._writer:
            self._writer.transport.abort()
