"""The kinds of record. Each has its rules twice: in Lua for Redis, and in Python for memory."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from milvaion_worker.runtime.checkpoints.record import CheckpointRecord
from milvaion_worker.runtime.idempotency.record import KeyRecord
from milvaion_worker.runtime.limits.record import LimitRecord
from milvaion_worker.runtime.records.client import Reply


class Record(Protocol):
    """Times are Unix milliseconds. A record whose `expires_at` is past is like a missing key."""

    expires_at: int

    def apply(self, now: int, announce: Callable[[], object], *arguments: Any) -> Reply:
        """`announce` tells the other instances that the record has changed."""


class Kind(NamedTuple):
    script: str
    """The file, below `runtime/`, of a Lua chunk that returns `function(key, ...)`."""
    in_memory: Callable[[], Record]


KINDS = {
    "checkpoint": Kind("checkpoints/record.lua", CheckpointRecord),
    "idempotency": Kind("idempotency/record.lua", KeyRecord),
    "limit": Kind("limits/record.lua", LimitRecord),
}
