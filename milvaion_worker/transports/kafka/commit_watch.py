"""Notices acks whose commits do not follow.

A group can drop a member, and its commits, while the rest of the cluster answers.
"""

import asyncio
from collections.abc import Callable
from math import inf

from milvaion_worker.transports.kafka.partition import Partition

_TIME_TO_COMMIT = 1.0
_BATCH_TIME = 0.05
"""Acks within this time share a timer, since a timer for each would slow the event loop."""


class CommitWatch:
    def __init__(self) -> None:
        self.on_overdue: Callable[[], None] = lambda: None
        self._loop = asyncio.get_running_loop()
        self._batch: dict[Partition, int] = {}
        self._batch_ends = -inf

    def note_ack(self, partition: Partition) -> None:
        if (now := self._loop.time()) > self._batch_ends:
            self._batch, self._batch_ends = {}, now + _BATCH_TIME
            self._loop.call_later(_TIME_TO_COMMIT, self._check, self._batch)
        self._batch[partition] = partition.changes

    def _check(self, batch: dict[Partition, int]) -> None:
        if not all(partition.has_committed(changes) for partition, changes in batch.items()):
            self.on_overdue()
