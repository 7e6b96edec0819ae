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
from milvaion_worker.transports.interface import MOST_HELD, Console, Delivery, Stage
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
class _Lane:
    held: set[KafkaDelivery] = field(default_factory=set)
    in_flight: set[KafkaDelivery] = field(default_factory=set)
    woken: dict[KafkaDelivery, asyncio.Future[None]] = field(default_factory=dict)
    """Retries that have come due, and wait for a turn."""


class Dispenser:
    """A retry that cannot start yet sleeps outside its lane, where it beats and can be passed."""

    def __init__(
        self, options: WorkerOptions, topics: Topics, producer: Producer, console: Console
    ) -> None:
        self.receive: Callable[[Delivery], None] | None = None
        self._is_paused = False
        # With no limit of its own, a partition is limited by the worker's slots.
        self._width = (
            options.kafka.max_in_flight_per_partition or options.max_parallel_jobs + _READ_AHEAD
        )
        self._most_awake = MOST_HELD + options.max_parallel_jobs
        self._topics = topics
        self._producer = producer
        self._console = console
        self._loop = asyncio.get_running_loop()
        self._lanes: dict[Partition, _Lane] = {}
        self._sleeping: set[KafkaDelivery] = set()
        self._held = 0
        self._crowded_out: dict[Partition, None] = {}

    def set_paused(self, is_paused: bool) -> None:
        was_paused, self._is_paused = self._is_paused, is_paused
        if was_paused and not is_paused:
            self.review()

    def review(self) -> None:
        """Catch up with every partition's records, and with its revocation."""
        self._look_at(list(self._lanes))

    def has_jobs_under_way(self, topic: str) -> bool:
        return any(
            delivery.stage in (Stage.RUNNING, Stage.REPORTING)
            for partition, lane in self._lanes.items()
            if partition.topic == topic
            for delivery in lane.held
        )

    def on_partition_news(self, partitions: Iterable[Partition]) -> None:
        with suppress(RuntimeError):  # The worker has stopped.
            self._loop.call_soon_threadsafe(self._look_at, partitions)

    def ask_for_turn(self, delivery: KafkaDelivery) -> asyncio.Future[None] | None:
        lane = self._lanes.get(delivery.partition)
        if lane is None or delivery not in self._sleeping:
            return None
        turn = lane.woken[delivery] = self._loop.create_future()
        self._dispense(delivery.partition)
        return turn

    def end_turn(self, delivery: KafkaDelivery) -> None:
        self._sleeping.discard(delivery)
        if lane := self._lanes.get(delivery.partition):
            lane.in_flight.discard(delivery)
            lane.woken.pop(delivery, None)
            self._dispense(delivery.partition)

    def forget(self, delivery: KafkaDelivery) -> None:
        if lane := self._lanes.get(delivery.partition):
            lane.held.discard(delivery)
        self.end_turn(delivery)
        self._make_room()

    def _look_at(self, partitions: Iterable[Partition]) -> None:
        for partition in partitions:
            if not partition.is_revoked:
                self._lanes.setdefault(partition, _Lane())
                self._dispense(partition)
            elif lane := self._lanes.pop(partition, None):
                for delivery in lane.held:
                    delivery.lose()

    def _make_room(self) -> None:
        self._held -= 1
        crowded_out, self._crowded_out = self._crowded_out, {}
        self._look_at(crowded_out)

    def _dispense(self, partition: Partition) -> None:
        lane = self._lanes[partition]
        while lane.woken and len(lane.in_flight) < self._width:
            woken = next(iter(lane.woken))
            self._sleeping.discard(woken)
            lane.in_flight.add(woken)
            lane.woken.pop(woken).set_result(None)
        while self.receive and not self._is_paused and (record := partition.peek()) is not None:
            try:
                admitted = self._admit(record, partition, lane)
            except UnreadableMessage as why:
                self._dead_letter(record, partition, str(why))
            except Exception as bug:  # The record would otherwise block its partition for good.
                self._console.exception("Could not read a record in %s", partition.topic)
                self._dead_letter(record, partition, f"reading it raised {type(bug).__name__}")
            else:
                if admitted is None:
                    return
                self.receive(admitted)

    def _admit(self, record: Message, partition: Partition, lane: _Lane) -> KafkaDelivery | None:
        """`None` if the record has to stay in the buffer for now. If this raises, it is there."""
        require_readable_headers(record)
        not_before = read_not_before(headers := dict(headers_of(record)))
        must_wait = len(lane.in_flight) >= self._width or (not_before or 0) > time.time()
        if must_wait and not_before is None:
            return None
        # A copy waits for its original, which may be asleep and need the turn.
        must_wait |= not_before is not None and REDELIVERED_HEADER in headers
        if not self._has_room(must_wait):
            self._crowded_out[partition] = None
            return None
        delivery = KafkaDelivery(record, partition, self._topics.retries, self._producer, self)
        partition.pop()
        self._held += 1
        lane.held.add(delivery)
        (self._sleeping if must_wait else lane.in_flight).add(delivery)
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
        self._console.warning("Dead-lettering a record in %s: %s", partition.topic, why)
        headers = headers_of(record)
        letter = Record(
            self._topics.of_stream[Stream.DEAD_LETTER],
            read_occurrence_id(dict(headers)) or record.key(),
            record.value(),
            [*headers, ("x-original-topic", partition.topic), ("x-dlq-reason", why)],
        )
        self._producer.send(letter).add_done_callback(finish)
