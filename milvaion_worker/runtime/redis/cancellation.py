"""Listens on Redis for the scheduler's requests to cancel, and reads those that it missed."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from itertools import chain, repeat

from redis.asyncio import Redis
from redis.asyncio.client import PubSub
from redis.exceptions import AuthenticationError, NoPermissionError, ResponseError

from milvaion_worker.errors import ConfigurationError
from milvaion_worker.options import WorkerOptions
from milvaion_worker.protocol import names
from milvaion_worker.protocol.incoming import read_cancellation
from milvaion_worker.runtime.redis.client import open_client
from milvaion_worker.runtime.redis.saved_cancels import SavedCancels

_ANSWER_TIMEOUT = 3.0
_PING_INTERVAL = 5.0
_TIME_TO_SAVE = 1.0


class SentinelAddress(ConnectionError):
    """The URL is a Sentinel's. That counts as an outage, so jobs still run."""


class CancellationListener:
    def __init__(
        self,
        url: str,
        options: WorkerOptions,
        cancel: Callable[[str], None],
        saved: SavedCancels | None = None,
    ) -> None:
        self._url = url
        self._channel = names.cancellation_channel(options.redis_key_prefix)
        self._cancel = cancel
        self._saved = saved

    async def session(self, on_connected: Callable[[], None]) -> None:
        async with (
            open_client(self._url, socket_timeout=None) as client,
            client.pubsub() as subscription,
        ):
            async with asyncio.timeout(_ANSWER_TIMEOUT):
                await self._subscribe(client, subscription)
            await self._read_saved_cancels(client, is_new_connection=True)
            on_connected()
            # Another instance may still be saving a cancel that came before we subscribed.
            for pause in chain([_TIME_TO_SAVE], repeat(_PING_INTERVAL)):
                await self._listen(subscription, until=None, timeout=pause)
                await self._read_saved_cancels(client)
                # The library's own health check never waits for the reply.
                await subscription.ping()
                with suppress(NoPermissionError):  # A refusal shows as well that Redis is there.
                    if not await self._listen(subscription, until="pong", timeout=_ANSWER_TIMEOUT):
                        raise TimeoutError

    async def _read_saved_cancels(self, client: Redis, *, is_new_connection: bool = False) -> None:
        if self._saved:
            with suppress(ResponseError):  # The lease store warns of missing permissions.
                async with asyncio.timeout(_ANSWER_TIMEOUT):
                    await self._saved.read(client, is_new_connection=is_new_connection)

    async def _subscribe(self, client: Redis, subscription: PubSub) -> None:
        try:
            await _refuse_sentinel(client)
            await subscription.subscribe(self._channel)
            if not await self._listen(subscription, until="subscribe", timeout=_ANSWER_TIMEOUT):
                raise TimeoutError
        except (AuthenticationError, NoPermissionError) as error:
            raise ConfigurationError(
                f"Redis refused the login ({str(error).rstrip('.')}). Correct the user and "
                f"password in redis_url (MILVAION_REDIS_URL), and let them use {self._channel}. "
                "A % in a password must be written as %25."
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


async def _refuse_sentinel(client: Redis) -> None:
    """A Sentinel accepts any subscription, and never passes on what its primary publishes."""
    with suppress(ResponseError):  # Redis 5 has no HELLO, which unlike ROLE needs no permission.
        about_server = await client.execute_command("HELLO", 2)  # type: ignore[no-untyped-call]
        if b"sentinel" in about_server:
            raise SentinelAddress(
                "this is the address of a Sentinel, through which no cancel can arrive. "
                "Point redis_url (MILVAION_REDIS_URL) at the primary."
            )
