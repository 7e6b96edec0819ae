"""The consumer, in the one thread that may call it: it polls, pauses and commits."""

import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import suppress
from typing import Protocol

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from milvaion_worker.errors import ConfigurationError
from milvaion_worker.options.kafka import KafkaOptions
from milvaion_worker.transports.kafka import settings
from milvaion_worker.transports.kafka.partition import Partition
from milvaion_worker.transports.kafka.progress import Commit

_POLL_TIMEOUT = 0.1
_POLL_TIMEOUT_WHILE_PAUSED = 0.02
_RECORDS_PER_ROUND = 200
_COMMIT_INTERVAL = 0.1
_TIME_TO_READ_COMMITS = 5.0
_TIME_FOR_LAST_COMMIT = 3.0
_RESUME_AT_FULLNESS = 0.5
_REFUSALS = (
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.INCONSISTENT_GROUP_PROTOCOL,
    KafkaError.INVALID_SESSION_TIMEOUT,
)


class Owner(Protocol):
    """Called in the consumer's thread."""

    def on_partition_news(self, partitions: Iterable[Partition]) -> None:
        """They have new records, or were revoked."""


class Member:
    """Reads one topic.

    The assignor evens out only the number of partitions that members hold. If they read both
    topics, one of two workers would get all the job partitions, and the other all those of retries.
    """

    def __init__(
        self,
        options: KafkaOptions,
        group: str,
        topic: str,
        owner: Owner,
        on_error: Callable[[KafkaError], None],
    ) -> None:
        self.ended: Future[None] = Future()
        self._group = group
        self._topic = topic
        self._owner = owner
        self._on_error = on_error
        own = settings.CONSUMER | {"group.id": group, "error_cb": on_error}
        self._consumer = settings.make_client(Consumer, options, own)
        self._partitions: dict[tuple[str | None, int | None], Partition] = {}
        self._paused: set[Partition] = set()
        self._is_leaving = False
        self._thread = threading.Thread(
            target=self._run, name="milvaion-kafka-consumer", daemon=True
        )

    def join_group(self) -> None:
        self._thread.start()

    def leave_group(self) -> None:
        self._is_leaving = True
        if self._thread.ident is None:  # It never joined, but has a consumer to close.
            self._thread.start()

    def _run(self) -> None:
        self.ended.set_running_or_notify_cancel()
        try:
            try:
                if not self._is_leaving:
                    self._consume()
                    self._commit_the_rest()
            finally:
                self._consumer.close()
        except Exception as error:
            self.ended.set_exception(error)
        else:
            self.ended.set_result(None)

    def _consume(self) -> None:
        self._consumer.subscribe(
            [self._topic],
            on_assign=self._on_assign,
            on_revoke=self._on_revoke,
            on_lost=self._on_lost,
        )
        commit_at = 0.0
        while not self._is_leaving:
            self._fetch()
            self._regulate()
            if time.monotonic() >= commit_at:
                self._commit(self._partitions.values())
                commit_at = time.monotonic() + _COMMIT_INTERVAL

    def _fetch(self) -> None:
        filled = set()
        timeout = _POLL_TIMEOUT_WHILE_PAUSED if self._paused else _POLL_TIMEOUT
        for _ in range(_RECORDS_PER_ROUND):
            if (record := self._consumer.poll(timeout)) is None:
                break
            timeout = 0
            if partition := self._take(record):
                filled.add(partition)
                if partition.fullness >= 1:
                    break
        if filled:
            self._owner.on_partition_news(filled)

    def _take(self, record: Message) -> Partition | None:
        if error := record.error():
            if error.code() in _REFUSALS:
                raise ConfigurationError(
                    f"Kafka refused the group {self._group}: {error.str()}. This user must "
                    "be allowed to read it and its topics, and all its members must use the "
                    "cooperative-sticky assignor."
                )
            self._on_error(error)
            return None
        place, offset = (record.topic(), record.partition()), record.offset() or 0
        partition = self._partitions.get(place)
        if partition and offset < partition.next_offset:  # The log was cut, or made anew.
            self._drop([TopicPartition(partition.topic, partition.number)])
            partition = self._partitions[place] = Partition(partition.topic, partition.number, None)
        if partition:
            partition.add(record, offset)
        return partition

    def _regulate(self) -> None:
        for partition in self._partitions.values():
            if partition not in self._paused and partition.fullness >= 1:
                self._consumer.pause([TopicPartition(partition.topic, partition.number)])
                self._paused.add(partition)
            elif partition in self._paused and partition.fullness <= _RESUME_AT_FULLNESS:
                place = TopicPartition(partition.topic, partition.number, partition.next_offset)
                self._consumer.resume([place])
                self._paused.remove(partition)
                with suppress(KafkaException):  # It only wakes the fetcher, which would idle 1 s.
                    self._consumer.seek(place)

    def _on_assign(self, _: Consumer, assigned: list[TopicPartition]) -> None:
        commits = {}
        with suppress(KafkaException):  # Then finished jobs may run again, which beats never.
            for found in assigned and self._consumer.committed(assigned, _TIME_TO_READ_COMMITS):
                if not found.error and found.offset >= 0:
                    commit = Commit(found.offset, found.metadata or "")
                    commits[found.topic, found.partition] = commit
        self._consumer.incremental_assign(assigned)
        self._consumer.resume(assigned)  # A pause outlasts a revocation.
        for place in ((each.topic, each.partition) for each in assigned):
            self._partitions[place] = Partition(*place, commits.get(place))

    def _on_revoke(self, _: Consumer, revoked: list[TopicPartition]) -> None:
        self._commit(self._drop(revoked))

    def _on_lost(self, _: Consumer, lost: list[TopicPartition]) -> None:
        self._drop(lost)

    def _drop(self, revoked: list[TopicPartition]) -> list[Partition]:
        places = {(each.topic, each.partition) for each in revoked}
        dropped = [self._partitions.pop(place) for place in places & self._partitions.keys()]
        for partition in dropped:
            partition.revoke()
            self._paused.discard(partition)
        self._owner.on_partition_news(dropped)
        return dropped

    def _commit(self, partitions: Iterable[Partition]) -> bool:
        """Says whether all is committed. What fails, as during a rebalance, stays to be done."""
        pending = {(p.topic, p.number): (p, c) for p in partitions if (c := p.uncommitted())}
        offsets = [TopicPartition(*place, *commit) for place, (_, commit) in pending.items()]
        with suppress(KafkaException):
            for answer in offsets and self._consumer.commit(offsets=offsets, asynchronous=False):
                if not answer.error:
                    pending.pop((answer.topic, answer.partition))[0].mark_committed()
        return not pending

    def _commit_the_rest(self) -> None:
        deadline = time.monotonic() + _TIME_FOR_LAST_COMMIT
        while not self._commit(self._partitions.values()) and time.monotonic() < deadline:
            self._fetch()  # A rebalance goes on only while we poll.
