"""One connection with one channel. When either ends, both do."""

import asyncio
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager, suppress
from typing import Any, cast

import aiormq
from aiormq.abc import AbstractChannel, ExceptionType, TimeoutType
from aiormq.connection import TCPTransportFactory, TLSTransportFactory, TransportFactory, parse_bool
from yarl import URL

from milvaion_worker.errors import ConfigurationError
from milvaion_worker.transports.rabbitmq import library_log
from milvaion_worker.transports.rabbitmq.frames import RepairingReader
from milvaion_worker.transports.rabbitmq.refusals import explain_denial

ANSWER_TIMEOUT = 10.0
_BROKER_ERRORS = (aiormq.AMQPError, aiormq.ChannelInvalidStateError)
_CLOSE_TIMEOUT = 0.5
_HEARTBEAT_SECONDS = 5
"""A silent connection is dropped after about three heartbeats, the default claim_timeout.

So a machine that vanishes keeps its jobs no longer than a killed worker. The URL can set another
heartbeat.
"""


@asynccontextmanager
async def open_channel(address: str, *, confirms: bool) -> AsyncIterator[aiormq.Channel]:
    library_log.silence_on_this_loop()
    url = URL(address)
    url = url.update_query(
        heartbeat=url.query.get("heartbeat", _HEARTBEAT_SECONDS),
        # aiormq would take "false" to mean that it need not verify.
        no_verify_ssl=int(parse_bool(url.query.get("no_verify_ssl"))),
    )
    sockets = _AbortableSockets()
    connection = _Connection(url, transport_factory=sockets)
    try:
        async with asyncio.timeout(ANSWER_TIMEOUT):
            await _log_in(connection)
            channel = await connection.channel(publisher_confirms=confirms)
        yield cast(aiormq.Channel, channel)
    except asyncio.CancelledError:
        # When aiormq gives up on a connection, it cancels the pending calls.
        if _is_being_cancelled():
            raise
        raise ConnectionError("the connection fell silent or was closed") from None
    except aiormq.ChannelAccessRefused as refusal:
        raise explain_denial(refusal) from None
    except _BROKER_ERRORS as error:
        raise ConnectionError(str(error)) from error
    finally:
        # Abort the socket: a blocked or silent broker never answers the close, and buffered data
        # must not arrive after what the next connection sends.
        aborting = asyncio.get_running_loop().call_later(_CLOSE_TIMEOUT, sockets.abort)
        try:
            with suppress(Exception):
                await connection.close(ConnectionError("the connection was closed"))
        finally:
            aborting.cancel()
            sockets.abort()


async def try_call(call: Awaitable[object]) -> bool:
    """Return whether a channel call succeeded. The session deals with a closed channel."""
    try:
        await call
    except (*_BROKER_ERRORS, OSError):
        return False
    except asyncio.CancelledError:
        if _is_being_cancelled():
            raise
        return False
    return True


async def wait_while_open(
    channel: AbstractChannel, event: asyncio.Event, timeout: float | None = None
) -> None:
    """Wait for the event and clear it. Raises once the channel has closed."""
    closing = channel.closing
    waiting = asyncio.create_task(event.wait())
    try:
        await asyncio.wait((closing, waiting), timeout=timeout, return_when="FIRST_COMPLETED")
        if closing.done():
            closing.result()
            raise ConnectionError("the channel was closed")
        event.clear()
    finally:
        waiting.cancel()
        closing.cancel()


def _is_being_cancelled() -> bool:
    task = asyncio.current_task()
    return bool(task and task.cancelling())


async def _log_in(connection: aiormq.Connection) -> None:
    try:
        await connection.connect()
    except (aiormq.ProbableAuthenticationError, aiormq.AuthenticationError):
        raise ConfigurationError(
            "RabbitMQ refused the login. Correct the user and password in rabbitmq_url "
            "(MILVAION_RABBITMQ_URL). The user guest can log in only from localhost. "
            "A % in a password must be written as %25."
        ) from None
    except StopAsyncIteration:  # How aiormq reports the end of the stream between two frames.
        raise ConnectionError("it closed the connection during the login") from None
    except aiormq.InvalidFrameError as error:
        if "Connection.OpenOk" not in str(error):
            raise ConnectionError("it does not speak AMQP; check the scheme and the port") from None
        raise ConfigurationError(
            f"RabbitMQ refused the vhost {connection.vhost!r}: it does not exist, this user has "
            "no permissions on it, or it is down or at its connection limit. Check the path of "
            "rabbitmq_url (MILVAION_RABBITMQ_URL)."
        ) from None


class _Connection(aiormq.Connection):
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
        return cast(asyncio.StreamReader, RepairingReader(reader)), self._writer

    def abort(self) -> None:
        if self._writer:
            self._writer.transport.abort()
