"""One assignment of one partition: all that the consumer's thread and the event loop share."""

import threading
import time
from collections import deque

from confluent_kafka import Message

from milvaion_worker.transports.kafka.offset_tracker import Commit, OffsetTracker

# Deep enough that short jobs do not run dry while a resumed partition is fetched again.
_BUFFER_RECORDS = 1000
_RECORDS_FOR_ALL_PARTITIONS = 3000
_FEWEST_RECORDS = 100
_BUFFER_BYTES = 4_000_000


class Partition:
    def __init__(self, topic: str, number: int, last_commit: Commit | None) -> None:
        self.topic = topic
        self.number = number
        self.assigned_at = time.time()
        self.is_revoked = False
        self._most_records = _BUFFER_RECORDS
        self._lock = threading.Lock()
        self._offsets = OffsetTracker(last_commit)
        self._records: deque[Message] = deque()
        self._bytes = 0
        self._changes = self._changes_offered = self._changes_committed = 0

    @property
    def next_offset(self) -> int:
        return self._offsets.next_offset

    @property
    def fullness(self) -> float:
        """The share of the buffer in use, where 1 is full."""
        return max(len(self._records) / self._most_records, self._bytes / _BUFFER_BYTES)

    @property
    def changes(self) -> int:
        """How many records were finished or skipped so far."""
        return self._changes

    def share_buffer(self, partitions: int) -> None:
        """A record takes a kilobyte or more, and many partitions drain more slowly than one."""
        share = _RECORDS_FOR_ALL_PARTITIONS // partitions
        self._most_records = min(max(share, _FEWEST_RECORDS), _BUFFER_RECORDS)

    def has_committed(self, changes: int) -> bool:
        return self._changes_committed >= changes

    def add(self, record: Message, offset: int) -> None:
        with self._lock:
            if self._offsets.receive(offset):
                self._records.append(record)
                self._bytes += len(record)
            else:
                self._changes += 1

    def peek(self) -> Message | None:
        return self._records[0] if self._records and not self.is_revoked else None

    def pop(self) -> None:
        with self._lock:
            self._bytes -= len(self._records.popleft())

    def finish(self, offset: int) -> bool:
        """Returns whether the offset can still be committed, which a revocation rules out."""
        with self._lock:
            self._offsets.finish(offset)
            self._changes += 1
            return not self.is_revoked

    def revoke(self) -> None:
        with self._lock:
            self.is_revoked = True

    def uncommitted(self) -> Commit | None:
        with self._lock:
            self._changes_offered = self._changes
            return self._offsets.commit() if self._changes > self._changes_committed else None

    def mark_committed(self) -> None:
        """Record that the broker has accepted the commit that `uncommitted` last returned."""
        self._changes_committed = self._changes_offered
