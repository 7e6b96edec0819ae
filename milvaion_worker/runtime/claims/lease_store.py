"""The connection to Redis that carries claims and the list of live instances."""

import asyncio
import functools
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from redis.exceptions import RedisError, ResponseError

from milvaion_worker.options import WorkerOptions
from milvaion_worker.runtime.claims.claims import Claims
from milvaion_worker.runtime.claims.commands import Commands, reason_for
from milvaion_worker.runtime.claims.fleet import Fleet
from milvaion_worker.runtime.redis.client import open_client
from milvaion_worker.runtime.telemetry.connection_events import WITHOUT_COORDINATION
from milvaion_worker.transports.interface import Logger

_ANSWER_TIMEOUT = 2.0
_RENEWALS_PER_LEASE = 3
_LONGEST_ROUND = 2.0


class LeaseStore:
    def __init__(
        self,
        url: str,
        options: WorkerOptions,
        instance_id: str,
        claims: Claims,
        fleet: Fleet,
        logger: Logger,
    ) -> None:
        self._url = url
        self._options = options
        self._commands: Commands | None = None
        self._instance_id = instance_id
        self._claims = claims
        self._fleet = fleet
        self._logger = logger
        self._lease_ms = round(claims.lease * 1000)
        self._round = min(claims.lease / _RENEWALS_PER_LEASE, _LONGEST_ROUND)
        self._is_refused = False
        self._has_left = False

    async def session(self, on_connected: Callable[[], None]) -> None:
        async with open_client(self._url, decode_responses=True) as client:
            commands = self._commands = Commands(client, self._options)
            try:
                while True:
                    try:
                        await self._work_one_round(commands, on_connected)
                    except ResponseError as refusal:
                        self._on_refusal(refusal)
                        on_connected()
                        # After a failover, the same address leads to a server that takes writes.
                        await client.connection_pool.disconnect()
                        await asyncio.sleep(self._round)
            finally:
                self._claims.records.give_up()

    async def leave(self) -> None:
        self._has_left = True
        await self._claims.records.flush()
        if self._commands and self._claims.records.is_available:
            with suppress(RedisError, OSError):
                await self._commands.leave_fleet(self._fleet.own_entry)

    async def _work_one_round(self, commands: Commands, on_connected: Callable[[], None]) -> None:
        records = self._claims.records
        if not self._has_left:
            async with asyncio.timeout(_ANSWER_TIMEOUT):
                self._fleet.update(await commands.join_fleet(self._fleet.own_entry, self._lease_ms))
        records.is_available = True
        on_connected()
        self._claims.renew_all()
        loop = asyncio.get_running_loop()
        ends_at = loop.time() + self._round
        while loop.time() < ends_at:
            with suppress(TimeoutError):
                async with asyncio.timeout_at(ends_at):
                    await records.has_requests.wait()
            await records.send_batch(functools.partial(self._apply, commands))

    async def _apply(self, commands: Commands, keys: list[str], requests: list[Any]) -> Any:
        async with asyncio.timeout(_ANSWER_TIMEOUT):
            answers = await commands.apply_to_claims(
                self._instance_id, self._lease_ms, keys, requests
            )
        self._is_refused = False
        return answers

    def _on_refusal(self, refusal: ResponseError) -> None:
        self._claims.records.give_up()
        if not self._is_refused:
            self._is_refused = True
            self._logger.warning(
                "Redis refuses writes (%s). Until it takes them, %s",
                reason_for(refusal),
                WITHOUT_COORDINATION,
            )
