"""A connection to one Redis server, whose outages are errors that `diagnose` knows.

redis-py's clients replace a lost connection without a word. An instance has to know of it, since
the server that answers next may lack its claims. So this uses only redis-py's connection class.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, Self

from redis import exceptions
from redis.asyncio import ConnectionPool
from redis.asyncio.connection import parse_url

from milvaion_worker.errors import ConfigurationError

Argument = str | bytes | int
Settings = dict[str, Any]
"""The arguments of a redis-py connection. They hold the password."""

# Replies are read as RESP2 bytes, and each caller sets its own deadline and does its own retries.
_FIXED = {
    "protocol": 2,
    "decode_responses": False,
    "socket_timeout": None,
    "health_check_interval": 0,
}
_BAD_QUERY = "redis-py refuses a name or a value in the URL's query"


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def refused_login(refusal: object, advice: str = "") -> ConfigurationError:
    return ConfigurationError(
        f"Redis refused the login ({str(refusal).rstrip('.')}). Correct the user and password in "
        f"redis_url (MILVAION_REDIS_URL){advice}. A % in a password must be written as %25."
    )


def read_settings(url: str) -> Settings:
    try:
        return {**parse_url(url)}
    except ValueError:  # The error may quote a password.
        raise ConnectionError(_BAD_QUERY) from None


def without(settings: Settings, *names: str) -> Settings:
    return {name: value for name, value in settings.items() if name not in names}


class Connection:
    """Connects at its first command.

    A refused login is a `ConfigurationError`, and a refused command redis-py's `ResponseError`.
    """

    def __init__(self, settings: Settings, address: Address | None = None) -> None:
        """Without an address, connect to the server that the settings name."""
        if address and "path" in settings:  # Nodes that a Unix socket tells of are reached by TCP.
            settings = without(settings, "path", "connection_class")
        settings = settings | _FIXED | (address._asdict() if address else {})
        try:
            self._connection = ConnectionPool(**settings).make_connection()  # type: ignore[no-untyped-call]
        except (TypeError, ValueError, exceptions.RedisError):  # The error may quote a password.
            raise ConnectionError(_BAD_QUERY) from None
        self._turn = asyncio.Lock()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def execute(self, *command: Argument) -> Any:
        """redis-py closes the connection if this is cancelled, so no reply is ever left over."""
        async with self._turn:
            await self.send(*command)
            return await self._receive()

    async def execute_asking(self, *command: Argument) -> Any:
        """For a node that is importing the command's slot. ASKING holds for one command."""
        async with self._turn:
            await self.send("ASKING")
            await self._receive()
            await self.send(*command)
            return await self._receive()

    async def send(self, *command: Argument) -> None:
        with _translated_errors():
            await self._connection.send_command(*command)

    def take_stream(self) -> asyncio.StreamReader:
        """For a caller that parses all further replies itself. redis-py has no public way."""
        stream: asyncio.StreamReader = self._connection._reader
        return stream

    async def _receive(self) -> Any:
        with _translated_errors():
            return await self._connection.read_response()

    async def close(self) -> None:
        """Another command would connect again."""
        async with self._turn:
            await self._connection.disconnect(nowait=True)


@contextmanager
def refusals_as_outages() -> Iterator[None]:
    try:
        yield
    except exceptions.ResponseError as refusal:
        raise ConnectionError(str(refusal)) from refusal


@contextmanager
def _translated_errors() -> Iterator[None]:
    try:
        yield
    except exceptions.AuthenticationError as error:
        raise refused_login(error) from None
    except exceptions.TimeoutError as error:
        raise TimeoutError from error
    except exceptions.InvalidResponse as error:
        raise ConnectionError("it does not speak Redis; check the scheme and the port") from error
    except exceptions.ConnectionError as error:
        raise ConnectionError(str(error)) from error


def as_dict(reply: list[bytes]) -> dict[bytes, Any]:
    """RESP2 sends a map as a list of names and values."""
    return dict(zip(reply[::2], reply[1::2], strict=True))
