"""Stands in for Redis where there is one instance and no server."""

from collections.abc import Callable

from milvaion_worker.runtime.records.client import Call, Reply
from milvaion_worker.runtime.records.kinds import KINDS, Record

_FEWEST_TO_SWEEP = 1000


class MemoryRecords:
    def __init__(self) -> None:
        self.records: dict[str, Record] = {}
        self._sweep_above = _FEWEST_TO_SWEEP

    def apply(self, call: Call, now: int, announce: Callable[[], object] = lambda: None) -> Reply:
        """`now` is in Unix milliseconds."""
        record = self.records.pop(call.key, None)
        if record is None or record.expires_at <= now:
            record = KINDS[call.kind].in_memory()
        reply = record.apply(now, announce, *call.arguments)
        if record.expires_at > now:
            self.records[call.key] = record
        if len(self.records) > self._sweep_above:
            self.records = {key: it for key, it in self.records.items() if it.expires_at > now}
            self._sweep_above = max(_FEWEST_TO_SWEEP, 2 * len(self.records))
        return reply
