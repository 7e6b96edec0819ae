"""Passes buffered records to the supervisor, a few of each partition at a time."""

import asyncio
import time
from collections.abc import Iterable
from dataclasses import dataclass, field

from confluent_kafka import Message

from milvaion_worker.jobs.registration.app import App
from milvaion_worker.protocol.incoming import UnreadableMessage, read_not_before
from milvaion_worker.transports.interface import MOST_HELD, Logger, Receive, Stage
from milvaion_worker.transports.kafka import delay_topic
from milvaion_worker.transports.kafka.commit_watch import CommitWatch
from milvaion_worker.transports.kafka.delivery import REDELIVERED_HEADER, KafkaDelivery
from milvaion_worker.transports.kafka.partition import Partition
from milvaion_worker.transports.kafka.producer import BY_KEY, Producer
from milvaion_worker.transports.kafka.records import (
    dead_letter_of,
    headers_of,
    require_readable_headers,
)
from milvaion_worker.transports.kafka.threads import call_in_loop
from milvaion_worker.transports.kafka.topics import Topics

_READ_AHEAD = 50
"""How far a job can pass others of its partition that wait at their own `max_parallel_jobs`."""
MOST_ASLEEP = MOST_HELD // 2
"""With this many asleep, long waits go to the delay topic, which leaves room for short ones."""
_MOST_MOVING = 64
"""Moves under way in one partition. Each takes two round trips, so about 1,000 end a second."""
_LONGEST_SLEEP = 600.0
"""A record that waited in one place would hold its commit back, and could outlast its retention."""


@dataclass
class PartitionWindow:
    held: set[KafkaDelivery] = field(default_factory=set)
    in_flight: set[KafkaDelivery] = field(default_factory=set)
    woken: dict[KafkaDelivery, asyncio.Future[None]] = field(default_factory=dict)
    """Retries that have come due, and wait for a turn."""
    moving: set[KafkaDelivery] = field(default_factory=set)
    """Records that are only on their way to where they wait next."""
    next_in_line: int | None = None
    """The offset of a record that was read, and needs only room in `in_flight`."""
    end_of_hop: asyncio.TimerHandle | None = None


class RecordDispatcher:
    """A retry that cannot start yet waits outside its window, so that later records can pass it."""

    def __init__(self, app: App, topics: Topics, producer: Producer, logger: Logger) -> None:
        self.receive: Receive | None = None
        self.commits = CommitWatch()
        self.uses_delay_topic = False
        self._options = options = app.options
        self._is_paused = False
        # With no limit of its own, a partition is limited by the worker's slots.
        self._window_size = options.kafka.max_in_flight_per_partition or app.capacity + _READ_AHEAD
        self._most_awake = MOST_HELD + app.capacity
        self._topics = topics
        self._producer = producer
        self._logger = logger
        self._loop = asyncio.get_running_loop()
        self._windows: dict[Partition, PartitionWindow] = {}
        self._sleeping: dict[KafkaDelivery, asyncio.TimerHandle] = {}
        self._held = 0
        self._waiting_for_room: dict[Partition, None] = {}

    def set_paused(self, is_paused: bool) -> None:
        was_paused, self._is_paused = self._is_paused, is_paused
        if was_paused and not is_paused:
            self.refresh_all()

    def refresh_all(self) -> None:
        """Catch up with every partition's records, and with its revocation."""
        self._refresh(list(self._windows))

    def has_jobs_under_way(self, topic: str) -> bool:
        return any(
            delivery.stage in (Stage.RUNNING, Stage.REPORTING, Stage.HELD)
            for partition, window in self._windows.items()
            if partition.topic == topic
            for delivery in window.held
        )

    def on_partitions_changed(self, partitions: Iterable[Partition]) -> None:
        call_in_loop(self._loop, self._refresh, partitions)

    def request_turn(self, delivery: KafkaDelivery) -> asyncio.Future[None] | None:
        window = self._windows.get(delivery.partition)
        if window is None or delivery not in self._sleeping:
            return None
        turn = window.woken[delivery] = self._loop.create_future()
        self._dispatch(delivery.partition)
        return turn

    def place_to_wait(self, delivery: KafkaDelivery, not_before: float) -> tuple[str, int]:
        # This instance's room says nothing about that of the instance that sent a record hopping.
        if self._is_crowded or delivery.partition.topic == self._topics.delay:
            partition = delay_topic.choose_partition(delivery.message, not_before, self._options)
            if partition is not None:
                return self._topics.delay, partition
        return self._topics.retries, BY_KEY

    def end_turn(self, delivery: KafkaDelivery) -> None:
        self._end_sleep(delivery)
        if window := self._windows.get(delivery.partition):
            window.in_flight.discard(delivery)
            window.woken.pop(delivery, None)
            self._dispatch(delivery.partition)

    def put_to_sleep(self, delivery: KafkaDelivery) -> None:
        """A job that a limit holds sleeps like a retry, so that later records can pass it."""
        self.end_turn(delivery)
        self._sleeping[delivery] = self._loop.call_later(_LONGEST_SLEEP, delivery.move)

    def forget(self, delivery: KafkaDelivery) -> None:
        if window := self._windows.get(delivery.partition):
            window.held.discard(delivery)
            window.moving.discard(delivery)
        self.end_turn(delivery)
        self._release_room()

    @property
    def _is_crowded(self) -> bool:
        return self.uses_delay_topic and len(self._sleeping) >= MOST_ASLEEP

    def _is_full(self, window: PartitionWindow) -> bool:
        return len(window.in_flight) >= self._window_size

    def _end_sleep(self, delivery: KafkaDelivery) -> None:
        if longest_sleep := self._sleeping.pop(delivery, None):
            longest_sleep.cancel()

    def _refresh(self, partitions: Iterable[Partition]) -> None:
        for partition in partitions:
            if not partition.is_revoked:
                self._windows.setdefault(partition, PartitionWindow())
                self._dispatch(partition)
            elif window := self._windows.pop(partition, None):
                for delivery in window.held:
                    delivery.lose()

    def _release_room(self) -> None:
        self._held -= 1
        waiting, self._waiting_for_room = self._waiting_for_room, {}
        self._refresh(waiting)

    def _dispatch(self, partition: Partition) -> None:
        window = self._windows[partition]
        while window.woken and not self._is_full(window):
            woken = next(iter(window.woken))
            self._end_sleep(woken)
            window.in_flight.add(woken)
            window.woken.pop(woken).set_result(None)
        while self.receive and not self._is_paused and (record := partition.peek()) is not None:
            if record.offset() == window.next_in_line and self._is_full(window):
                return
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
        """The record stays in the partition's buffer if this returns `None` or raises."""
        require_readable_headers(record)
        not_before = read_not_before(headers := dict(headers_of(record)))
        if partition.topic == self._topics.delay:
            is_over = self._is_hop_over(record, not_before or 0, partition, window)
            return self._admit_to_move(record, partition, window) if is_over else None
        if self._is_crowded and delay_topic.is_worth_a_hop(not_before or 0):
            return self._admit_to_move(record, partition, window)
        must_wait = self._is_full(window) or (not_before or 0) > time.time()
        if must_wait and not_before is None:
            window.next_in_line = record.offset()
            return None
        # A copy waits for its original, which may be asleep and need the turn.
        must_wait |= not_before is not None and REDELIVERED_HEADER in headers
        if not self._has_room(must_wait):
            self._waiting_for_room[partition] = None
            return None
        delivery = self._take(record, partition, window)
        if must_wait:
            self._sleeping[delivery] = self._loop.call_later(
                _LONGEST_SLEEP, _move_if_early, delivery
            )
        else:
            window.in_flight.add(delivery)
        return delivery

    def _admit_to_move(
        self, record: Message, partition: Partition, window: PartitionWindow
    ) -> KafkaDelivery | None:
        if len(window.moving) >= _MOST_MOVING:
            return None
        delivery = self._take(record, partition, window)
        window.moving.add(delivery)
        delivery.move()
        return delivery

    def _take(
        self, record: Message, partition: Partition, window: PartitionWindow
    ) -> KafkaDelivery:
        delivery = KafkaDelivery(record, partition, self._producer, self)
        partition.pop()
        self._held += 1
        window.held.add(delivery)
        return delivery

    def _is_hop_over(
        self, record: Message, not_before: float, partition: Partition, window: PartitionWindow
    ) -> bool:
        """If the hop is not over, a timer refreshes the partition at its end."""
        if window.end_of_hop:
            window.end_of_hop.cancel()
        if (time_left := delay_topic.end_of_hop(record, not_before) - time.time()) > 0:
            window.end_of_hop = self._loop.call_later(time_left, self._refresh, [partition])
        return time_left <= 0

    def _has_room(self, to_sleep: bool) -> bool:
        sleeping = len(self._sleeping)
        return sleeping < MOST_HELD if to_sleep else self._held - sleeping < self._most_awake

    def _dead_letter(self, record: Message, partition: Partition, why: str) -> None:
        def finish(sent: asyncio.Future[bool]) -> None:
            if not sent.cancelled():
                partition.finish(record.offset() or 0)
                self._release_room()

        partition.pop()
        self._held += 1
        self._logger.warning("Dead-lettering a record in %s: %s", partition.topic, why)
        letter = dead_letter_of(record, partition.topic, why, self._topics)
        self._producer.send(letter).add_done_callback(finish)


def _move_if_early(delivery: KafkaDelivery) -> None:
    """A retry that is due keeps its place in line."""
    if delay_topic.is_worth_a_hop(delivery.message.not_before or 0):
        delivery.move()
