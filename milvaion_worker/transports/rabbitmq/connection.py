"""Opens and closes connections and channels, and turns the library's errors into ours."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import cast

from aio_pika import exceptions
from aiormq import ChannelAccessRefused
from aiormq.connection import parse_bool
from pamqp import commands, constants
from yarl import URL

from milvaion_worker.errors import ConfigurationError
from milvaion_worker.transports.rabbitmq import library_log
from milvaion_worker.transports.rabbitmq.client import Channel, Connection
from milvaion_worker.transports.rabbitmq.refusals import explain_denial

_ANSWER_TIMEOUT = 10.0
_BROKER_ERRORS = (exceptions.AMQPError, exceptions.ChannelInvalidStateError)
_CLOSE_TIMEOUT = 0.5
_HEARTBEAT_SECONDS = 5
"""A silent connection is dropped after about three heartbeats, the default claim_timeout.

So a machine that vanishes keeps its jobs no longer than a killed worker. The URL can set another
heartbeat.
"""


@asynccontextmanager
async def connect(address: str) -> AsyncIterator[Connection]:
    async with using(await log_in(address)) as connection:
        yield connection


@asynccontextmanager
async def using(connection: Connection) -> AsyncIterator[Connection]:
    """Translate the library's errors during the block, and close the connection after it."""
    try:
        with translated_errors():
            yield connection
    finally:
        await close(connection)


async def log_in(address: str) -> Connection:
    library_log.silence_on_this_loop()
    url = URL(address)
    url = url.update_query(
        heartbeat=url.query.get("heartbeat", _HEARTBEAT_SECONDS),
        # aiormq would take "false" to mean that it need not verify.
        no_verify_ssl=int(parse_bool(url.query.get("no_verify_ssl"))),
    )
    connection = Connection(url)
    try:
        with translated_errors():
            await _open(connection)
    except BaseException:
        await close(connection)
        raise
    return connection


async def close(connection: Connection) -> None:
    # Abort the socket: a blocked or silent broker never answers the close, and buffered data
    # must not arrive after what the next connection sends.
    aborting = asyncio.get_running_loop().call_later(_CLOSE_TIMEOUT, connection.abort)
    try:
        with suppress(Exception):
            await connection.close(ConnectionError("the connection was closed"))
    finally:
        aborting.cancel()
        connection.abort()


@asynccontextmanager
async def open_channel(connection: Connection, *, confirms: bool = False) -> AsyncIterator[Channel]:
    """A refusal closes this channel alone, and is raised as the library's own error."""
    if not connection.is_open:
        raise ConnectionError("the connection was closed")
    async with asyncio.timeout(_ANSWER_TIMEOUT):
        opening = connection.channel(publisher_confirms=confirms, on_return_raises=confirms)
        channel = cast(Channel, await opening)
    try:
        yield channel
    finally:
        # A task that is cancelled must not wait for a silent broker. Its connection closes next.
        if not _is_being_cancelled():
            await asyncio.shield(try_call(_close_channel(channel)))


@contextmanager
def translated_errors() -> Iterator[None]:
    """Raise an outage as an `OSError`, and a missing permission as a `ConfigurationError`."""
    try:
        yield
    except asyncio.CancelledError:
        # When aiormq gives up on a connection, it cancels the pending calls.
        if _is_being_cancelled():
            raise
        raise ConnectionError("the connection fell silent or was closed") from None
    except ChannelAccessRefused as refusal:
        raise explain_denial(refusal) from None
    except _BROKER_ERRORS as error:
        raise ConnectionError(str(error)) from error


async def try_call(call: Awaitable[object]) -> bool:
    """Return whether a channel call succeeded. The channel's owner deals with a closed channel."""
    try:
        await call
    except (*_BROKER_ERRORS, OSError):
        return False
    except asyncio.CancelledError:
        if _is_being_cancelled():
            raise
        return False
    return True


def _is_being_cancelled() -> bool:
    task = asyncio.current_task()
    return bool(task and task.cancelling())


async def _close_channel(channel: Channel) -> None:
    """aio-pika's `close` can stop reading the channel before the broker has stopped sending.

    After a call that timed out, the unread deliveries then block the whole connection.
    """
    underlay = await channel.get_underlay_channel()
    await underlay.rpc(commands.Channel.Close(constants.REPLY_SUCCESS, class_id=0, method_id=0))


async def _open(connection: Connection) -> None:
    try:
        await connection.connect(_ANSWER_TIMEOUT)
    except (exceptions.ProbableAuthenticationError, exceptions.AuthenticationError):
        raise ConfigurationError(
            "RabbitMQ refused the login. Correct the user and password in rabbitmq_url "
            "(MILVAION_RABBITMQ_URL). The user guest can log in only from localhost. "
            "A % in a password must be written as %25."
        ) from None
    except StopAsyncIteration:  # How aiormq reports the end of the stream between two frames.
        raise ConnectionError("it closed the connection during the login") from None
    except exceptions.InvalidFrameError as error:
        if "Connection.OpenOk" not in str(error):
            raise ConnectionError("it does not speak AMQP; check the scheme and the port") from None
        raise ConfigurationError(
            f"RabbitMQ refused the vhost {connection.vhost!r}: it does not exist, this user has "
            "no permissions on it, or it is down or at its connection limit. Check the path of "
            "rabbitmq_url (MILVAION_RABBITMQ_URL)."
        ) from None
