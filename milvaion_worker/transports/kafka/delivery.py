"""A job record that this instance has fetched and not yet finished."""

import asyncio
from collections.abc import Callable
from typing import Protocol

from confluent_kafka import Message

from milvaion_worker.protocol.incoming import NOT_BEFORE_HEADER, UnreadableMessage, read_job
from milvaion_worker.protocol.outgoing import Headers
from milvaion_worker.transports.interface import Delivery, Identity, Stage
from milvaion_worker.transports.kafka.partition import Partition
from milvaion_worker.transports.kafka.producer import Producer, Record, RecordHeaders

REDELIVERED_HEADER = "x-redelivered"
"""Marks an interrupted record's copy, and gives the place of the original."""
_PLACE_CHARACTERS = 300
_CLOCK_SKEW = 5.0
_TIME_TO_COMMIT = 1.0


class PartitionWindows(Protocol):
    """Limits how many records of a partition are in flight."""

    on_acks_in_doubt: Callable[[], None]

    def forget(self, delivery: "KafkaDelivery") -> None: ...


def require_readable_headers(record: Message) -> None:
    """Call this before `headers_of`. Raises `UnreadableMessage`, and then drops all headers."""
    try:
        record.headers()
    except (SystemError, UnicodeDecodeError):
        # The binding has kept a half-built list, and reading that would crash the process.
        record.set_headers([])
        raise UnreadableMessage("the name of one of its headers is not UTF-8") from None


def headers_of(record: Message) -> RecordHeaders:
    return list(record.headers() or ())  # type: ignore[arg-type]


class KafkaDelivery(Delivery):
    def __init__(
        self,
        record: Message,
        partition: Partition,
        retries: str,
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
        self._retries = retries
        self._producer = producer
        self._windows = windows
        self.stage = Stage.WAITING
        is_copy = REDELIVERED_HEADER in headers
        own_place = f"{partition.topic}:{partition.number}:{self._offset}"
        # A copy shares its original's key: if the last commit failed, both are read.
        self._first_place = self.headers.get(REDELIVERED_HEADER, own_place)[:_PLACE_CHARACTERS]
        # The partition's last owner may have started any record that was written before it moved.
        was_inherited = record.timestamp()[1] / 1000 < partition.assigned_at + _CLOCK_SKEW
        self.identity = Identity(
            # The key includes the occurrence, since a topic that is made anew counts from 0 again.
            key=f"{self.message.occurrence_id}:{self._first_place}",
            is_redelivered=is_copy,
            may_be_duplicate=is_copy or was_inherited,
            handed_over_at=partition.assigned_at,
        )

    async def ack(self) -> None:
        if not self.partition.finish(self._offset):
            self.lose()
        loop = asyncio.get_running_loop()
        loop.call_later(_TIME_TO_COMMIT, self._check_commit, self.partition.changes)
        self._windows.forget(self)

    async def requeue(self) -> None:
        if self.partition.is_revoked:
            await self.hand_back()
        else:
            await self._write_to(self.partition.topic, {REDELIVERED_HEADER: self._first_place})
            await self.ack()

    async def hand_back(self) -> None:
        # No commit passes it, so the partition's next owner reads it again.
        self._windows.forget(self)

    async def publish_retry(self, headers: Headers) -> None:
        await self._write_to(
            self._retries, {NOT_BEFORE_HEADER: None, REDELIVERED_HEADER: None, **headers}
        )

    def _check_commit(self, changes: int) -> None:
        """A group can drop a member, and its commits, while the rest of the cluster answers."""
        if not self.partition.has_committed(changes):
            self._windows.on_acks_in_doubt()

    async def _write_to(self, topic: str, changes: dict[str, str | int | None]) -> None:
        """A change to `None` removes a header."""
        kept = [header for header in headers_of(self._record) if header[0] not in changes]
        changed = [(name, str(value)) for name, value in changes.items() if value is not None]
        await self._producer.send(Record(topic, self._record.key(), self.body, kept + changed))
