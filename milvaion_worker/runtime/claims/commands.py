"""All that coordination asks of Redis, for the worker and for `milvaion-worker check`."""

import re
from importlib import resources
from typing import Any

from redis.asyncio import Redis
from redis.exceptions import ResponseError

from milvaion_worker.options import WorkerOptions
from milvaion_worker.protocol.names import coordination_prefix
from milvaion_worker.runtime.bounded_set import MOST_REMEMBERED

_KEEP_CANCELS_MS = 7 * 24 * 60 * 60 * 1000
_CLAIM_RECORDS = resources.files(__package__).joinpath("claim_records.lua").read_text()
_JOIN_FLEET = """
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
redis.call('ZADD', KEYS[1], now + ARGV[2], ARGV[1])
redis.call('ZREMRANGEBYSCORE', KEYS[1], 0, now)
redis.call('PEXPIRE', KEYS[1], math.max(redis.call('PTTL', KEYS[1]), tonumber(ARGV[2])))
return redis.call('ZRANGE', KEYS[1], 0, -1)
"""
# It trims by score, since a user's permissions may list only the commands of the other scripts.
_SAVE_CANCELS = f"""
local clock = redis.call('TIME')
local now = clock[1] * 1000000 + clock[2]
for index, id in ipairs(ARGV) do
  redis.call('ZADD', KEYS[1], 'NX', string.format('%.0f', now + index), id)
end
local rank = -{MOST_REMEMBERED + 1}
local excess = redis.call('ZRANGE', KEYS[1], rank, rank, 'WITHSCORES')
if excess[2] then redis.call('ZREMRANGEBYSCORE', KEYS[1], 0, excess[2]) end
redis.call('PEXPIRE', KEYS[1], {_KEEP_CANCELS_MS})
"""
_SCRIPTS = (_CLAIM_RECORDS, _JOIN_FLEET, _SAVE_CANCELS)
_CALLED_BY_SCRIPTS = re.findall(r"redis\.call\('(\w+)'", "".join(_SCRIPTS))
COMMAND_NAMES = sorted({"EVALSHA", "SCRIPT LOAD", "ZREM", *_CALLED_BY_SCRIPTS})


class Commands:
    def __init__(self, client: Redis, options: WorkerOptions) -> None:
        self.prefix = coordination_prefix(options.redis_key_prefix, options.worker_id)
        self._client = client
        self._fleet_key = f"{self.prefix}fleet"
        self._cancels_key = cancels_key(options)
        self._claim_records = client.register_script(_CLAIM_RECORDS)
        self._join_fleet = client.register_script(_JOIN_FLEET)
        self._save_cancels = client.register_script(_SAVE_CANCELS)

    async def load_scripts(self) -> None:
        """redis-py also does this by itself, whenever Redis has forgotten a script."""
        for script in _SCRIPTS:
            await self._client.script_load(script)

    async def join_fleet(self, entry: bytes, lease_ms: int) -> Any:
        """Return the entries of all live instances."""
        return await self._join_fleet([self._fleet_key], [entry, lease_ms])

    async def leave_fleet(self, entry: bytes) -> None:
        await self._client.zrem(self._fleet_key, entry)

    async def save_cancels(self, occurrence_ids: list[str]) -> None:
        await self._save_cancels([self._cancels_key], occurrence_ids)

    async def apply_to_claims(
        self, caller: str, lease_ms: int, keys: list[str], requests: list[Any]
    ) -> Any:
        """`requests` holds a verb and a risk for each key."""
        claim_keys = [f"{self.prefix}claim:{key}" for key in keys]
        return await self._claim_records(claim_keys, [caller, lease_ms, *requests])


def cancels_key(options: WorkerOptions) -> str:
    return f"{coordination_prefix(options.redis_key_prefix, options.worker_id)}cancelled"


def reason_for(refusal: ResponseError) -> str:
    """Redis's words, without the script's hash and line."""
    return re.sub(r"\.? script: \w{40}.*", "", str(refusal)).rstrip(".")
