"""A subscription to a channel on one server, which is made again whenever it is lost."""

import asyncio
from collections.abc import Callable
from itertools import count
from typing import NoReturn

from redis.exceptions import NoPermissionError

from milvaion_worker.errors import ConfigurationError
from milvaion_worker.runtime.redis.connection import Connection, refusals_as_outages, refused_login
from milvaion_worker.runtime.redis.tasks import race

_ANSWER_TIMEOUT = 3.0
_PING_INTERVAL = 5.0
_FIRST_DELAY = 0.01  # Sentinel closes the subscriptions of a replica just before it announces it.
_LONGEST_DELAY = 5.0
_REPLIES_PER_TURN = 200


class Subscription:
    def __init__(
        self,
        connection: Connection,
        channel: str,
        on_message: Callable[[bytes], None],
        on_change: Callable[[], None],
    ) -> None:
        self.is_live = False
        self.error: Exception | None = None
        """Why it is not live, unless its first try is still under way."""
        self._connection = connection
        self._channel = channel
        self._on_message = on_message
        self._on_change = on_change
        self._has_replied = asyncio.Event()

    async def maintain(self) -> NoReturn:
        delay = _FIRST_DELAY
        while True:
            try:
                with refusals_as_outages():
                    async with self._connection:
                        await self._subscribe()
                        self._change_to(None)
                        delay = _FIRST_DELAY
                        await race(self._listen(), self._ping())
            except (OSError, ConfigurationError) as error:
                self._change_to(error)
            await asyncio.sleep(delay)
            delay = min(2 * delay, _LONGEST_DELAY)

    def _change_to(self, error: Exception | None) -> None:
        self.is_live, self.error = error is None, error
        self._on_change()

    async def _subscribe(self) -> None:
        try:
            async with asyncio.timeout(_ANSWER_TIMEOUT):
                await self._connection.execute("SUBSCRIBE", self._channel)
        except NoPermissionError as refusal:
            raise refused_login(refusal, f", and let them use {self._channel}") from None

    async def _listen(self) -> None:
        for replies in count(1):
            try:
                reply = await self._connection.receive()
            except NoPermissionError:  # A refused ping shows as well that Redis is there.
                reply = [b"pong"]
            if reply[0] == b"message":
                self._on_message(reply[2])
            self._has_replied.set()
            if replies % _REPLIES_PER_TURN == 0:
                await asyncio.sleep(0)  # Reading what has already arrived never suspends.

    async def _ping(self) -> NoReturn:
        """Any reply will do, since the pong has to queue behind a flood of messages."""
        while True:
            await asyncio.sleep(_PING_INTERVAL)
            self._has_replied.clear()
            async with asyncio.timeout(_ANSWER_TIMEOUT):
                await self._connection.send("PING")
                await self._has_replied.wait()
