"""The connection to Redis that carries claims, saved cancels and the list of live instances."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

from redis.exceptions import RedisError, ResponseError

from milvaion_worker.options import seconds
from milvaion_worker.runtime.claims.commands import Commands, reason_for
from milvaion_worker.runtime.claims.fleet import Fleet
from milvaion_worker.runtime.context import WorkerContext
from milvaion_worker.runtime.redis.client import open_client
from milvaion_worker.runtime.telemetry.connection_events import WITHOUT_COORDINATION

_ANSWER_TIMEOUT = 2.0
_LARGEST_BATCH = 500


class LeaseStore:
    def __init__(
        self, url: str, context: WorkerContext, fleet: Fleet, renew_claims: Callable[[], None]
    ) -> None:
        self._url = url
        self._context = context
        self._claims = context.claims
        self._fleet = fleet
        self._renew_claims = renew_claims
        self._commands: Commands | None = None
        self._lease_ms = round(seconds(context.app.options.claim_timeout) * 1000)
        self._has_work, self._is_idle = asyncio.Event(), asyncio.Event()
        self._claims.on_work = self._has_work.set
        self._is_refused = False
        self._has_left = False

    async def session(self, on_connected: Callable[[], None]) -> None:
        async with open_client(self._url, decode_responses=True) as client:
            commands = self._commands = Commands(client, self._context.app.options)
            try:
                while True:
                    try:
                        await self._work_one_round(commands, on_connected)
                    except ResponseError as refusal:
                        self._on_refusal(refusal)
                        on_connected()
                        # After a failover, the same address leads to a server that takes writes.
                        await client.connection_pool.disconnect()
                        await asyncio.sleep(self._context.pauses.interval)
            finally:
                self._give_up()

    async def leave(self) -> None:
        self._has_left = True
        if self._claims.is_available and (
            self._claims.requests or any(self._claims.unsaved_cancels)
        ):
            self._is_idle.clear()
            await self._is_idle.wait()
        if self._commands and self._claims.is_available:
            with suppress(RedisError, OSError):
                await self._commands.leave_fleet(self._fleet.own_entry)

    async def _work_one_round(self, commands: Commands, on_connected: Callable[[], None]) -> None:
        if not self._has_left:
            join = partial(commands.join_fleet, self._fleet.own_entry, self._lease_ms)
            self._fleet.update(await self._call(join))
        if not self._claims.is_available:
            self._claims.is_available = True
            self._renew_claims()  # Redis may have lost its data meanwhile.
        on_connected()
        loop = asyncio.get_running_loop()
        ends_at = loop.time() + self._context.pauses.interval
        while loop.time() < ends_at:
            with suppress(TimeoutError):
                async with asyncio.timeout_at(ends_at):
                    await self._has_work.wait()
            await self._send_batch(commands)

    async def _send_batch(self, commands: Commands) -> None:
        claims, caller = self._claims, self._context.instance.instance_id
        if batch := claims.requests[:_LARGEST_BATCH]:
            keys = [request.key for request in batch]
            arguments = [part for request in batch for part in (request.verb, int(request.risk))]
            apply = partial(commands.apply_to_claims, caller, self._lease_ms, keys, arguments)
            claims.answer(await self._call(apply))
            self._is_refused = False
        if cancels := list(islice(claims.unsaved_cancels, _LARGEST_BATCH)):
            await self._call(partial(commands.save_cancels, cancels))
            for occurrence_id in cancels:
                claims.unsaved_cancels.discard(occurrence_id)
        if not (claims.requests or any(claims.unsaved_cancels)):
            self._has_work.clear()
            self._is_idle.set()

    async def _call(self, command: Callable[[], Awaitable[Any]]) -> Any:
        """A timeout that a pause of the worker caused is retried.

        Counting it as an outage would make attempts trust their expired claims.
        """
        while True:
            caught_up_at = self._context.pauses.check()
            try:
                async with asyncio.timeout(_ANSWER_TIMEOUT):
                    return await command()
            except TimeoutError:
                if self._context.pauses.check() == caught_up_at:
                    raise

    def _give_up(self) -> None:
        self._claims.fail_all()
        self._is_idle.set()

    def _on_refusal(self, refusal: ResponseError) -> None:
        self._give_up()
        if not self._is_refused:
            self._is_refused = True
            self._context.logger.warning(
                "Redis refuses writes (%s). Until it takes them, %s",
                reason_for(refusal),
                WITHOUT_COORDINATION,
            )
