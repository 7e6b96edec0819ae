"""A subscription to a channel on one server, which is made again whenever it is lost."""

import asyncio
from collections.abc import Callable
from typing import NoReturn

from milvaion_worker.errors import ConfigurationError
from milvaion_worker.runtime.redis.connection import Connection, refusals_as_outages, refused_login
from milvaion_worker.runtime.redis.message_reader import MessageReader
from milvaion_worker.transports.tasks import race

_ANSWER_TIMEOUT = 3.0
_PING_INTERVAL = 5.0
_FIRST_DELAY = 0.01  # Sentinel closes a replica's subscriptions just before it names it master.
_LONGEST_DELAY = 5.0
_READ_SIZE = 1 << 20


class Subscription:
    def __init__(
        self,
        connection: Connection,
        channel: str,
        on_messages: Callable[[list[bytes]], None],
        on_change: Callable[[], None],
    ) -> None:
        self.is_live = False
        self.error: Exception | None = None
        """Why the subscription is not live. `None` also during its first try."""
        self._connection = connection
        self._channel = channel
        self._on_messages = on_messages
        self._on_change = on_change
        self._has_replied = asyncio.Event()

    async def maintain(self) -> NoReturn:
        delay = _FIRST_DELAY
        while True:
            try:
                with refusals_as_outages():
                    async with self._connection:
                        stream = await self._subscribe()
                        self._change_to(None)
                        delay = _FIRST_DELAY
                        await race(self._listen(stream), self._ping())
            except (OSError, ConfigurationError) as error:
                self._change_to(error)
            await asyncio.sleep(delay)
            delay = min(2 * delay, _LONGEST_DELAY)

    def _change_to(self, error: Exception | None) -> None:
        self.is_live, self.error = error is None, error
        self._on_change()

    async def _subscribe(self) -> asyncio.StreamReader:
        async with asyncio.timeout(_ANSWER_TIMEOUT):
            await self._connection.send("SUBSCRIBE", self._channel)
            stream = self._connection.take_stream()
            first_line = (await stream.readline()).decode(errors="replace").strip()
        code, _, reason = first_line.partition(" ")
        if code in ("-NOPERM", "-NOAUTH"):
            raise refused_login(reason, f", and let them use {self._channel}")
        if code != "*3":
            raise ConnectionError(reason or "the connection was closed")
        return stream

    async def _listen(self, stream: asyncio.StreamReader) -> NoReturn:
        reader = MessageReader(self._channel)
        while received := await stream.read(_READ_SIZE):
            self._has_replied.set()
            self._on_messages(reader.feed(received))
        raise ConnectionError("the connection was closed")

    async def _ping(self) -> NoReturn:
        """Any reply will do, since a pong may queue behind a flood, or the ping be refused."""
        while True:
            await asyncio.sleep(_PING_INTERVAL)
            self._has_replied.clear()
            async with asyncio.timeout(_ANSWER_TIMEOUT):
                await self._connection.send("PING")
                await self._has_replied.wait()
