"""Passes buffered records to the supervisor, a few of each partition at a time."""

import asyncio
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from confluent_kafka import Message

from milvaion_worker.options import WorkerOptions
from milvaion_worker.protocol.incoming import UnreadableMessage, read_not_before, read_occurrence_id
from milvaion_worker.protocol.outgoing import Stream
from milvaion_worker.transports.interface import MOST_HELD, Logger, Receive, Stage
from milvaion_worker.transports.kafka.delivery import (
    REDELIVERED_HEADER,
    KafkaDelivery,
    headers_of,
    require_readable_headers,
)
from milvaion_worker.transports.kafka.partition import Partition
from milvaion_worker.transports.kafka.producer import Producer, Record
from milvaion_worker.transports.kafka.topics import Topics

_READ_AHEAD = 50
"""How far a job can pass others of its partition that wait at their own `max_parallel_jobs`."""


@dataclass
class PartitionWindow:
    held: set[KafkaDelivery] = field(default_factory=set)
    in_flight: set[KafkaDelivery] = field(default_factory=set)
    woken: dict[KafkaDelivery, asyncio.Future[None]] = field(default_factory=dict)
    """Retries that have come due, and wait for a turn."""


class RecordDispatcher:
    """A retry that cannot start yet waits outside its window, so that later records can pass it."""

    def __init__(
        self, options: WorkerOptions, topics: Topics, producer: Producer, logger: Logger
    ) -> None:
        self.receive: Receive | None = None
        self.on_acks_in_doubt: Callable[[], None] = lambda: None
        self._is_paused = False
        # With no limit of its own, a partition is limited by the worker's slots.
        self._window_size = (
            options.kafka.max_in_flight_per_partition or options.max_parallel_jobs + _READ_AHEAD
        )
        self._most_awake = MOST_HELD + options.max_parallel_jobs
        self._topics = topics
        self._producer = producer
        self._logger = logger
        self._loop = asyncio.get_running_loop()
        self._windows: dict[Partition, PartitionWindow] = {}
        self._sleeping: set[KafkaDelivery] = set()
        self._held = 0
        self._waiting_for_room: dict[Partition, None] = {}

    def set_paused(self, is_paused: bool) -> None:
        was_paused, self._is_paused = self._is_paused, is_paused
        if was_paused and not is_paused:
            self.review()

    def review(self) -> None:
        """Catch up with every partition's records, and with its revocation."""
        self._look_at(list(self._windows))

    def has_jobs_under_way(self, topic: str) -> bool:
        return any(
            delivery.stage in (Stage.RUNNING, Stage.REPORTING)
            for partition, window in self._windows.items()
            if partition.topic == topic
            for delivery in window.held
        )

    def on_partitions_changed(self, partitions: Iterable[Partition]) -> None:
        with suppress(RuntimeError):  # The worker has stopped.
            self._loop.call_soon_threadsafe(self._look_at, partitions)

    def request_turn(self, delivery: KafkaDelivery) -> asyncio.Future[None] | None:
        window = self._windows.get(delivery.partition)
        if window is None or delivery not in self._sleeping:
            return None
        turn = window.woken[delivery] = self._loop.create_future()
        self._dispatch(delivery.partition)
        return turn

    def end_turn(self, delivery: KafkaDelivery) -> None:
        self._sleeping.discard(delivery)
        if window := self._windows.get(delivery.partition):
            window.in_flight.discard(delivery)
            window.woken.pop(delivery, None)
            self._dispatch(delivery.partition)

    def forget(self, delivery: KafkaDelivery) -> None:
        if window := self._windows.get(delivery.partition):
            window.held.discard(delivery)
        self.end_turn(delivery)
        self._make_room()

    def _look_at(self, partitions: Iterable[Partition]) -> None:
        for partition in partitions:
            if not partition.is_revoked:
                self._windows.setdefault(partition, PartitionWindow())
                self._dispatch(partition)
            elif window := self._windows.pop(partition, None):
                for delivery in window.held:
                    delivery.lose()

    def _make_room(self) -> None:
        self._held -= 1
        waiting, self._waiting_for_room = self._waiting_for_room, {}
        self._look_at(waiting)

    def _dispatch(self, partition: Partition) -> None:
        window = self._windows[partition]
        while window.woken and len(window.in_flight) < self._window_size:
            woken = next(iter(window.woken))
            self._sleeping.discard(woken)
            window.in_flight.add(woken)
            window.woken.pop(woken).set_result(None)
        while self.receive and not self._is_paused and (record := partition.peek()) is not None:
            try:
                admitted = self._admit(record, partition, window)
            except UnreadableMessage as why:
                self._dead_letter(record, partition, str(why))
            except Exception as bug:  # The record would otherwise block its partition for good.
                self._logger.exception("Could not read a record in %s", partition.topic)
                self._dead_letter(record, partition, f"reading it raised {type(bug).__name__}")
            else:
                if admitted is None:
                    return
                self.receive(admitted)

    def _admit(
        self, record: Message, partition: Partition, window: PartitionWindow
    ) -> KafkaDelivery | None:
        """`None` if the record has to stay in the buffer for now. If this raises, it is there."""
        require_readable_headers(record)
        not_before = read_not_before(headers := dict(headers_of(record)))
        must_wait = len(window.in_flight) >= self._window_size or (not_before or 0) > time.time()
        if must_wait and not_before is None:
            return None
        # A copy waits for its original, which may be asleep and need the turn.
        must_wait |= not_before is not None and REDELIVERED_HEADER in headers
        if not self._has_room(must_wait):
            self._waiting_for_room[partition] = None
            return None
        delivery = KafkaDelivery(record, partition, self._topics.retries, self._producer, self)
        partition.pop()
        self._held += 1
        window.held.add(delivery)
        (self._sleeping if must_wait else window.in_flight).add(delivery)
        return delivery

    def _has_room(self, to_sleep: bool) -> bool:
        sleeping = len(self._sleeping)
        return sleeping < MOST_HELD if to_sleep else self._held - sleeping < self._most_awake

    def _dead_letter(self, record: Message, partition: Partition, why: str) -> None:
        def finish(sent: asyncio.Future[bool]) -> None:
            if not sent.cancelled():
                partition.finish(record.offset() or 0)
                self._make_room()

        partition.pop()
        self._held += 1
        self._logger.warning("Dead-lettering a record in %s: %s", partition.topic, why)
        headers = headers_of(record)
        letter = Record(
            self._topics.of_stream[Stream.DEAD_LETTER],
            read_occurrence_id(dict(headers)) or record.key(),
            record.value(),
            [*headers, ("x-original-topic", partition.topic), ("x-dlq-reason", why)],
        )
        self._producer.send(letter).add_done_callback(finish)
