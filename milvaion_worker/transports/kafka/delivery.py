"""A job record that this instance has fetched and not yet finished."""

from collections.abc import Mapping
from typing import Protocol

from confluent_kafka import Message

from milvaion_worker.protocol.incoming import HEADERS_OF_ONE_ATTEMPT, read_job, read_not_before
from milvaion_worker.protocol.outgoing import Headers
from milvaion_worker.transports.interface import Delivery, Identity, Stage
from milvaion_worker.transports.kafka.commit_watch import CommitWatch
from milvaion_worker.transports.kafka.partition import Partition
from milvaion_worker.transports.kafka.producer import BY_KEY, Producer, Record
from milvaion_worker.transports.kafka.records import headers_of

REDELIVERED_HEADER = "x-redelivered"
"""Marks a record's copy, and gives the place of the original."""
_MOVED_HEADER = "x-moved"
"""Marks a copy that was made only to go on waiting. Its job has not been interrupted."""
_OF_ONE_ATTEMPT = (*HEADERS_OF_ONE_ATTEMPT, REDELIVERED_HEADER, _MOVED_HEADER)
_PLACE_CHARACTERS = 300
_CLOCK_SKEW = 5.0


class PartitionWindows(Protocol):
    """Limits how many records of a partition are in flight."""

    commits: CommitWatch

    def forget(self, delivery: "KafkaDelivery") -> None: ...

    def place_to_wait(self, delivery: "KafkaDelivery", not_before: float) -> tuple[str, int]:
        """The topic and the partition in which the job should wait until `not_before`."""


class KafkaDelivery(Delivery):
    def __init__(
        self,
        record: Message,
        partition: Partition,
        producer: Producer,
        windows: PartitionWindows,
    ) -> None:
        """Raises `UnreadableMessage`."""
        body = record.value() or b""
        headers = {name: value for name, value in headers_of(record) if value is not None}
        super().__init__(read_job(body, headers), body, headers)
        self.partition = partition
        self._record = record
        self._offset = record.offset() or 0
        self._producer = producer
        self._windows = windows
        self.stage = Stage.WAITING
        self._must_move = False
        is_copy = REDELIVERED_HEADER in headers
        was_interrupted = is_copy and _MOVED_HEADER not in headers
        own_place = f"{partition.topic}:{partition.number}:{self._offset}"
        # A copy shares its original's key: if the last commit failed, both are read.
        self._first_place = self.headers.get(REDELIVERED_HEADER, own_place)[:_PLACE_CHARACTERS]
        # The partition's last owner may have started any record that was written before it moved.
        was_inherited = record.timestamp()[1] / 1000 < partition.assigned_at + _CLOCK_SKEW
        self.identity = Identity(
            # The key includes the occurrence, since a topic that is made anew counts from 0 again.
            key=f"{self.message.occurrence_id}:{self._first_place}",
            is_redelivered=was_interrupted,
            may_be_duplicate=was_interrupted or was_inherited,
            has_hopped=is_copy and not was_interrupted,
            handed_over_at=partition.assigned_at,
        )

    def move(self) -> None:
        """Recall a waiting record, so that it is written to where it waits next."""
        self._must_move = True
        self.recall()

    async def ack(self) -> None:
        if not self.partition.finish(self._offset):
            self.lose()
        self._windows.commits.note_ack(self.partition)
        self._windows.forget(self)

    async def requeue(self) -> None:
        if self.partition.is_revoked:
            self._leave_uncommitted()
        else:
            changes = {REDELIVERED_HEADER: self._first_place, _MOVED_HEADER: None}
            await self._write(changes, self.partition.topic)
            await self.ack()

    async def hand_back(self) -> None:
        if self._must_move:
            await self.hold({})
        else:
            self._leave_uncommitted()

    async def hold(self, headers: Headers) -> None:
        if self.partition.is_revoked:
            self._leave_uncommitted()
        else:
            not_before = read_not_before(headers) or self.message.not_before or 0
            marks: Headers = {REDELIVERED_HEADER: self._first_place, _MOVED_HEADER: 1}
            await self._write({**marks, **headers}, *self._windows.place_to_wait(self, not_before))
            await self.ack()

    async def publish_retry(self, headers: Headers) -> None:
        removed = dict.fromkeys(_OF_ONE_ATTEMPT)
        place = self._windows.place_to_wait(self, read_not_before(headers) or 0)
        await self._write(removed | headers, *place)

    def _leave_uncommitted(self) -> None:
        """No commit passes the record, so the partition's next owner reads it again."""
        self._windows.forget(self)

    async def _write(
        self, changes: Mapping[str, str | int | None], topic: str, partition: int = BY_KEY
    ) -> None:
        """A change to `None` removes a header."""
        kept = [header for header in headers_of(self._record) if header[0] not in changes]
        changed = [(name, str(value)) for name, value in changes.items() if value is not None]
        record = Record(topic, self._record.key(), self.body, kept + changed, partition)
        await self._producer.send(record)
