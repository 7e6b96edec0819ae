"""All that coordination asks of Redis, for the worker and for `milvaion-worker check`."""

import re
from collections.abc import Sequence
from importlib import resources
from typing import Any

from redis.exceptions import ResponseError

from milvaion_worker.options import WorkerOptions
from milvaion_worker.protocol.names import announcement_channel, coordination_prefix
from milvaion_worker.runtime.claims.client import MOST_CANCELS, Request
from milvaion_worker.runtime.claims.lapses import KEEP_LAPSED, Snapshot
from milvaion_worker.runtime.records import script as records
from milvaion_worker.runtime.records.client import Call, Reply
from milvaion_worker.runtime.redis.connection import Argument, as_dict
from milvaion_worker.runtime.redis.master import KeysOnDifferentNodes, Master

CANCELS_PER_PAGE = 500

_KEEP_CANCELS_MS = 7 * 24 * 60 * 60 * 1000
_FILES = resources.files(__package__)
_CLAIM_RECORDS = _FILES.joinpath("claim_records.lua").read_text()
_SAVE_CANCELS = _FILES.joinpath("save_cancels.lua").read_text()
_READ_CANCELS = _FILES.joinpath("read_cancels.lua").read_text()
_JOIN_FLEET = _FILES.joinpath("join_fleet.lua").read_text()
_SCRIPTS = (_CLAIM_RECORDS, _JOIN_FLEET, _SAVE_CANCELS, _READ_CANCELS)


def commands_in(*scripts: str) -> set[str]:
    return set(re.findall(r"redis\.call\('(\w+)'", "".join(scripts)))


COMMAND_NAMES = sorted({"EVALSHA", "SCRIPT LOAD", "ZREM", *commands_in(*_SCRIPTS)})


class Commands:
    def __init__(self, master: Master, options: WorkerOptions) -> None:
        self.prefix = coordination_prefix(
            options.redis_key_prefix, options.worker_id, is_cluster=master.is_cluster
        )
        self._master = master
        self._fleet_key = f"{self.prefix}fleet"
        self._cancels_key = f"{self.prefix}cancelled"
        self._channel = announcement_channel(options.redis_key_prefix, options.worker_id)

    async def disconnect(self) -> None:
        await self._master.close()

    async def load_scripts(self) -> None:
        """This also happens by itself, whenever Redis has forgotten a script."""
        for script in (*_SCRIPTS, records.SCRIPT):
            await self._master.execute("SCRIPT", "LOAD", script)

    async def join_fleet(self, entry: bytes, lease_ms: int) -> Snapshot:
        now, found = await self._master.evaluate(
            _JOIN_FLEET, [self._fleet_key], entry, lease_ms, round(KEEP_LAPSED * 1000)
        )
        return Snapshot(now / 1000, {each: float(at) / 1000 for each, at in as_dict(found).items()})

    async def leave_fleet(self, entry: bytes) -> None:
        await self._master.execute("ZREM", self._fleet_key, entry)

    async def save_cancels(self, occurrence_ids: list[str]) -> None:
        await self._master.evaluate(
            _SAVE_CANCELS, [self._cancels_key], MOST_CANCELS, _KEEP_CANCELS_MS, *occurrence_ids
        )

    async def read_cancels(self, after: float) -> tuple[list[str], float]:
        """Return the next page of ids with a score above `after`, and the score to go on from."""
        ids, score = await self._master.evaluate(
            _READ_CANCELS, [self._cancels_key], repr(after), CANCELS_PER_PAGE
        )
        return ids.decode(errors="replace").split(), float(score)

    async def apply_to_claims(
        self, caller: str, lease_ms: int, requests: Sequence[Request]
    ) -> list[Any]:
        """Answer the first request, and all the others unless their slot is being resharded."""
        keys = [f"{self.prefix}claim:{request.key}" for request in requests]
        verbs = [part for request in requests for part in (request.verb, int(request.risk))]
        try:
            replies = await self._master.evaluate(_CLAIM_RECORDS, keys, caller, lease_ms, *verbs)
        except KeysOnDifferentNodes:
            if len(requests) == 1:
                raise
            return await self.apply_to_claims(caller, lease_ms, requests[:1])
        return [[state.decode(), *numbers] for state, *numbers in replies]

    async def apply_to_records(self, caller: str, calls: Sequence[Call]) -> list[Reply | str]:
        """Answer the first call, and all the others unless their slot is being resharded.

        A text in place of a reply is the reason why that call was refused.
        """
        keys = [self.prefix + call.key for call in calls]
        arguments: list[Argument] = [self._channel, caller, *records.write_calls(calls)]
        try:
            _, replies = await self._master.evaluate(records.SCRIPT, keys, *arguments)
        except KeysOnDifferentNodes:
            if len(calls) == 1:
                raise
            return await self.apply_to_records(caller, calls[:1])
        return list(map(records.read_reply, replies))


def reason_for(refusal: ResponseError | str) -> str:
    """Redis's words, without the script's hash and line."""
    return re.sub(r"\.? script: \w{40}.*", "", str(refusal)).rstrip(".")
