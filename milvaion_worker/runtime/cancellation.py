"""Listens on Redis for the scheduler's requests to cancel."""

import asyncio
from collections.abc import Callable

from redis.asyncio import Redis
from redis.asyncio.client import PubSub
from redis.exceptions import AuthenticationError, NoPermissionError

from milvaion_worker.errors import ConfigurationError
from milvaion_worker.protocol import names
from milvaion_worker.protocol.incoming import read_cancellation
from milvaion_worker.runtime.redis_errors import outages_as_os_errors

_ANSWER_TIMEOUT = 3.0
_PING_INTERVAL = 5.0


class CancellationListener:
    def __init__(self, url: str, key_prefix: str, cancel: Callable[[str], None]) -> None:
        self._url = url
        self._channel = names.cancellation_channel(key_prefix)
        self._cancel = cancel

    @outages_as_os_errors()
    async def session(self, on_connected: Callable[[], None]) -> None:
        client = Redis.from_url(self._url, protocol=2, socket_timeout=None)
        async with client, client.pubsub() as subscription:
            async with asyncio.timeout(_ANSWER_TIMEOUT):
                await self._subscribe(subscription)
            on_connected()
            while True:
                await self._listen(subscription, until=None, timeout=_PING_INTERVAL)
                # The library's own health check never waits for the reply.
                await subscription.ping()
                if not await self._listen(subscription, until="pong", timeout=_ANSWER_TIMEOUT):
                    raise TimeoutError

    async def _subscribe(self, subscription: PubSub) -> None:
        try:
            await subscription.subscribe(self._channel)
            if not await self._listen(subscription, until="subscribe", timeout=_ANSWER_TIMEOUT):
                raise TimeoutError
        except (AuthenticationError, NoPermissionError) as error:
            raise ConfigurationError(
                f"Redis refused the login ({str(error).rstrip('.')}). Correct the user and "
                f"password in redis_url (MILVAION_REDIS_URL), and let them use {self._channel}."
            ) from None

    async def _listen(self, subscription: PubSub, *, until: str | None, timeout: float) -> bool:
        """Say whether a reply of the kind `until` came in time."""
        loop = asyncio.get_running_loop()
        deadline = loop.time() + timeout
        while (left := deadline - loop.time()) > 0:
            reply = await subscription.get_message(timeout=left)
            if reply and reply["type"] == until:
                return True
            if reply and reply["type"] == "message" and (heard := read_cancellation(reply["data"])):
                self._cancel(heard)
        return False
