"""All that coordination asks of Redis, for the worker and for `milvaion-worker check`."""

import re
from importlib import resources
from typing import Any

from redis.asyncio import Redis
from redis.exceptions import ResponseError

from milvaion_worker.options import WorkerOptions
from milvaion_worker.protocol.names import coordination_prefix

_CLAIM_RECORDS = resources.files(__package__).joinpath("claim_records.lua").read_text()
_JOIN_FLEET = """
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
redis.call('ZADD', KEYS[1], now + ARGV[2], ARGV[1])
redis.call('ZREMRANGEBYSCORE', KEYS[1], 0, now)
redis.call('PEXPIRE', KEYS[1], math.max(redis.call('PTTL', KEYS[1]), tonumber(ARGV[2])))
return redis.call('ZRANGE', KEYS[1], 0, -1)
"""
_CALLED_BY_SCRIPTS = re.findall(r"redis\.call\('(\w+)'", _CLAIM_RECORDS + _JOIN_FLEET)
COMMAND_NAMES = sorted({"EVALSHA", "SCRIPT LOAD", "ZREM", *_CALLED_BY_SCRIPTS})


class Commands:
    def __init__(self, client: Redis, options: WorkerOptions) -> None:
        self.prefix = coordination_prefix(options.redis_key_prefix, options.worker_id)
        self._client = client
        self._fleet_key = f"{self.prefix}fleet"
        self._claim_records = client.register_script(_CLAIM_RECORDS)
        self._join_fleet = client.register_script(_JOIN_FLEET)

    async def load_scripts(self) -> None:
        """redis-py also does this by itself, whenever Redis has forgotten a script."""
        for script in (_CLAIM_RECORDS, _JOIN_FLEET):
            await self._client.script_load(script)

    async def join_fleet(self, entry: bytes, lease_ms: int) -> Any:
        """Return the entries of all live instances."""
        return await self._join_fleet([self._fleet_key], [entry, lease_ms])

    async def leave_fleet(self, entry: bytes) -> None:
        await self._client.zrem(self._fleet_key, entry)

    async def apply_to_claims(
        self, caller: str, lease_ms: int, keys: list[str], requests: list[Any]
    ) -> Any:
        """`requests` holds a verb and a risk for each key."""
        claim_keys = [f"{self.prefix}claim:{key}" for key in keys]
        return await self._claim_records(claim_keys, [caller, lease_ms, *requests])


def reason_for(refusal: ResponseError) -> str:
    """Redis's words, without the script's hash and line."""
    return re.sub(r"\.? script: \w{40}.*", "", str(refusal)).rstrip(".")
