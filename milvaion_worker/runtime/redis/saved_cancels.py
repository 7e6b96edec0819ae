"""Reads the cancels that other instances have heard, since Redis does not replay a channel."""

from functools import partial
from math import inf
from typing import Any

from redis.asyncio import Redis

from milvaion_worker.protocol.incoming import header_text
from milvaion_worker.runtime.attempt.registry import Attempts
from milvaion_worker.runtime.claims.commands import cancels_key
from milvaion_worker.runtime.context import WorkerContext


class SavedCancels:
    def __init__(self, context: WorkerContext, attempts: Attempts) -> None:
        self._key = cancels_key(context.app.options)
        self._claims = context.claims
        self._attempts = attempts
        self._read_up_to = -inf

    async def read(self, client: Redis, *, is_new_connection: bool) -> None:
        read_from = partial(client.zrange, self._key, end=-1, withscores=True)
        entries: Any = await read_from(-1)
        if is_new_connection or (entries and entries[0][1] > self._read_up_to):
            entries = await read_from(0)
        for occurrence_id, saved_at in entries:
            # An older one may have left the instance's bounded set, and would displace a newer one.
            if saved_at > self._read_up_to:
                self._read_up_to = saved_at
                self._attempts.cancel(header_text(occurrence_id), is_saved=True)
        if is_new_connection:
            self._claims.restore_cancels({header_text(each) for each, _ in entries})
