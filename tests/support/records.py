"""Applies calls to a record in a real Redis and in memory, and fails where the two differ."""

import uuid

from milvaion_worker.runtime.records import script
from milvaion_worker.runtime.records.memory import MemoryRecords


class TwinRecords:
    def __init__(self, redis):
        self.memory = MemoryRecords()
        self._redis = redis
        self._script = redis.register_script(script.SCRIPT)
        self._prefix = f"twins:{uuid.uuid4()}:"

    def apply(self, call):
        key, arguments = self._prefix + call.key, ["channel", "me", *script.write_calls([call])]
        now, (reply,) = self._script([key], arguments)
        reply = script.read_reply(reply)
        assert reply == self.memory.apply(call, now), call
        assert self._redis.pttl(key) != -1, f"{call} left a key that never expires"
        return reply
