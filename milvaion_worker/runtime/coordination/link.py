"""The connection to Redis that carries claims and the roll call of instances."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from importlib import resources
from typing import Any, NoReturn

from redis.asyncio import Redis
from redis.exceptions import RedisError, ResponseError

from milvaion_worker.options import WorkerOptions
from milvaion_worker.protocol.names import coordination_prefix
from milvaion_worker.runtime.connection_news import WITHOUT_COORDINATION
from milvaion_worker.runtime.coordination.claims import Claims
from milvaion_worker.runtime.coordination.fleet import Fleet
from milvaion_worker.runtime.redis_errors import outages_as_os_errors
from milvaion_worker.transports.interface import Console

_ANSWER_TIMEOUT = 2.0
_RENEWALS_PER_LEASE = 3
_LONGEST_ROUND = 2.0

_CLAIM_RECORDS = resources.files(__package__).joinpath("claim_records.lua").read_text()
_ROLL_CALL = """
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
redis.call('ZADD', KEYS[1], now + ARGV[2], ARGV[1])
redis.call('ZREMRANGEBYSCORE', KEYS[1], 0, now)
redis.call('PEXPIRE', KEYS[1], math.max(redis.call('PTTL', KEYS[1]), tonumber(ARGV[2])))
return redis.call('ZRANGE', KEYS[1], 0, -1)
"""


class CoordinationLink:
    def __init__(
        self,
        url: str,
        options: WorkerOptions,
        instance_id: str,
        claims: Claims,
        fleet: Fleet,
        console: Console,
    ) -> None:
        self._client = Redis.from_url(url, protocol=2, decode_responses=True)
        self._claim_records = self._client.register_script(_CLAIM_RECORDS)
        self._roll_call = self._client.register_script(_ROLL_CALL)
        self._prefix = coordination_prefix(options.redis_key_prefix, options.worker_id)
        self._instance_id = instance_id
        self._claims = claims
        self._fleet = fleet
        self._console = console
        self._lease_ms = round(claims.lease * 1000)
        self._round = min(claims.lease / _RENEWALS_PER_LEASE, _LONGEST_ROUND)
        self._is_refused = False
        self._has_left = False

    @outages_as_os_errors()
    async def session(self, on_connected: Callable[[], None]) -> NoReturn:
        try:
            while True:
                try:
                    await self._work_one_round(on_connected)
                except ResponseError as refusal:
                    self._on_refusal(refusal)
                    on_connected()
                    # After a failover, the same address leads to a server that takes writes.
                    await self._client.connection_pool.disconnect()
                    await asyncio.sleep(self._round)
        finally:
            self._claims.records.give_up()
            await self._client.connection_pool.disconnect()

    async def leave(self) -> None:
        self._has_left = True
        await self._claims.records.flush()
        if self._claims.records.is_available:
            with suppress(RedisError, OSError):
                await self._client.zrem(f"{self._prefix}fleet", self._fleet.own_entry)

    async def _work_one_round(self, on_connected: Callable[[], None]) -> None:
        records = self._claims.records
        if not self._has_left:
            async with asyncio.timeout(_ANSWER_TIMEOUT):
                arguments: list[Any] = [self._fleet.own_entry, self._lease_ms]
                self._fleet.update(await self._roll_call([f"{self._prefix}fleet"], arguments))
        records.is_available = True
        on_connected()
        self._claims.renew_all()
        loop = asyncio.get_running_loop()
        ends_at = loop.time() + self._round
        while loop.time() < ends_at:
            with suppress(TimeoutError):
                async with asyncio.timeout_at(ends_at):
                    await records.has_requests.wait()
            await records.send_batch(self._apply)

    async def _apply(self, keys: list[str], arguments: list[Any]) -> Any:
        async with asyncio.timeout(_ANSWER_TIMEOUT):
            answers = await self._claim_records(
                [f"{self._prefix}claim:{key}" for key in keys],
                [self._instance_id, self._lease_ms, *arguments],
            )
        self._is_refused = False
        return answers

    def _on_refusal(self, refusal: ResponseError) -> None:
        self._claims.records.give_up()
        if not self._is_refused:
            self._is_refused = True
            self._console.warning(
                "Redis refuses writes (%s). Until it takes them, %s",
                str(refusal).partition(" script")[0].rstrip("."),
                WITHOUT_COORDINATION,
            )
