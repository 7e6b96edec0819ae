"""The consumer, in the one thread that may call it: it polls, pauses and commits."""

import math
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import suppress
from typing import Protocol

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from milvaion_worker.errors import ConfigurationError
from milvaion_worker.options.kafka import KafkaOptions
from milvaion_worker.transports.interface import Logger
from milvaion_worker.transports.kafka import settings
from milvaion_worker.transports.kafka.committer import CommitFailure, Committer
from milvaion_worker.transports.kafka.errors import is_fatal
from milvaion_worker.transports.kafka.offset_tracker import Commit
from milvaion_worker.transports.kafka.partition import Partition
from milvaion_worker.transports.kafka.statistics import NO_BROKERS, Statistics
from milvaion_worker.transports.kafka.threads import start_thread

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
    """Receives the changes to a consumer's partitions, in any thread."""

    def on_partitions_changed(self, partitions: Iterable[Partition]) -> None:
        """These partitions have new records, or were revoked."""


class GroupConsumer:
    """Reads one topic.

    The assignor balances only the number of partitions per member. If consumers read both topics,
    one of two workers would get all the job partitions and the other all the retry partitions.
    """

    def __init__(
        self,
        options: KafkaOptions,
        group: str,
        topic: str,
        owner: Owner,
        on_error: Callable[[KafkaError], None],
        logger: Logger,
    ) -> None:
        """Starts to join the group. Raises `OSError` if it gets no thread."""
        self.ended: Future[None] = Future()
        self.failure: Exception | None = None
        """Why this consumer must be replaced. Set before the client closes, which can take long."""
        self.consumed_at = -math.inf
        """When the consumer was last seen in the group and fetching, by `time.monotonic`."""
        self.has_consumed = False
        """Whether the consumer has fetched since it started, or since the group last dropped it."""
        self.polled_at = math.inf
        """When the latest round of polling began. Infinite before the first and after the last."""
        self.why_not_consuming = ""
        """From the latest statistics that the consumer's thread has read."""
        self._options = options
        self._group = group
        self._topic = topic
        self._owner = owner
        self._on_error = on_error
        self._logger = logger
        self._committer = Committer(on_error)
        self._partitions: dict[tuple[str | None, int | None], Partition] = {}
        self._paused: set[Partition] = set()
        self._is_leaving = False
        self.ended.set_running_or_notify_cancel()
        start_thread("consumer", self._run)

    @property
    def commit_failure(self) -> CommitFailure | None:
        return self._committer.failure

    def leave_group(self) -> None:
        self._is_leaving = True

    def abandon(self) -> None:
        """Leave, and revoke the partitions without waiting for a thread that may be blocked."""
        self.leave_group()
        self._revoke(list(self._partitions.values()))

    def _run(self) -> None:
        own = settings.for_consumer(self._options, self._group) | {"error_cb": self._on_error}
        try:
            self._consumer = settings.make_client(Consumer, self._options, own, self._on_statistics)
        except Exception as error:
            self.failure = error
        else:
            self._serve()
        finally:
            self.ended.set_result(None)

    def _serve(self) -> None:
        try:
            self._consume()
            self._commit_the_rest()
        except KafkaException as error:
            self.failure = ConnectionError(error.args[0].str())
        except Exception as error:
            self.failure = error
        self.polled_at = math.inf
        # close() raises an earlier fatal error again, but still closes.
        with suppress(KafkaException):
            self._consumer.close()

    def _consume(self) -> None:
        self._consumer.subscribe(
            [self._topic],
            on_assign=self._on_assign,
            on_revoke=self._on_revoke,
            on_lost=self._on_lost,
        )
        commit_at = 0.0
        while not (self._is_leaving or self.failure):
            self._fetch()
            self._pause_or_resume()
            if time.monotonic() >= commit_at:
                self._committer.commit(self._consumer, self._partitions.values())
                commit_at = time.monotonic() + _COMMIT_INTERVAL

    def _fetch(self) -> None:
        self.polled_at, filled = time.monotonic(), set()
        timeout = _POLL_TIMEOUT_WHILE_PAUSED if self._paused else _POLL_TIMEOUT
        for _ in range(_RECORDS_PER_ROUND):
            if (record := self._consumer.poll(timeout)) is None:
                break
            timeout = 0
            if partition := self._take(record):
                filled.add(partition)
                if partition.fullness >= 1:
                    break
        if filled and not self._is_leaving:
            self._owner.on_partitions_changed(filled)

    def _take(self, record: Message) -> Partition | None:
        if error := record.error():
            self._on_error(error)
            if is_fatal(error):
                raise KafkaException(error)
            if error.code() in _REFUSALS:
                raise ConfigurationError(
                    f"Kafka refused the group {self._group}: {error.str()}. This user must "
                    "be allowed to read it and its topics, and all its members must use the "
                    "cooperative-sticky assignor."
                )
            return None
        place, offset = (record.topic(), record.partition()), record.offset() or 0
        partition = self._partitions.get(place)
        # The log was truncated, or the topic recreated.
        if partition and offset < partition.next_offset:
            self._drop([TopicPartition(partition.topic, partition.number)])
            partition = self._partitions[place] = Partition(partition.topic, partition.number, None)
        if partition:
            partition.add(record, offset)
        return partition

    def _pause_or_resume(self) -> None:
        for partition in self._partitions.values():
            partition.share_buffer(len(self._partitions))
            if partition not in self._paused and partition.fullness >= 1:
                self._consumer.pause([TopicPartition(partition.topic, partition.number)])
                self._paused.add(partition)
            elif partition in self._paused and partition.fullness <= _RESUME_AT_FULLNESS:
                place = TopicPartition(partition.topic, partition.number, partition.next_offset)
                self._consumer.resume([place])
                self._paused.remove(partition)
                # The seek only wakes the fetcher, which would otherwise idle for 1 s.
                with suppress(KafkaException):
                    self._consumer.seek(place)

    def _on_statistics(self, statistics: Statistics) -> None:
        assigned = [partition.number for partition in self._partitions.values()]
        self.why_not_consuming = statistics.why_not_consuming(self._topic, assigned)
        if not statistics.has_brokers:
            self.failure = ConnectionError(NO_BROKERS)
        elif not self.why_not_consuming:
            self.consumed_at, self.has_consumed = time.monotonic(), True

    def _on_assign(self, _: Consumer, assigned: list[TopicPartition]) -> None:
        commits = {}
        # Without the commits' metadata, finished jobs may run again, which beats not consuming.
        with suppress(KafkaException):
            for found in assigned and self._consumer.committed(assigned, _TIME_TO_READ_COMMITS):
                if not found.error and found.offset >= 0:
                    commit = Commit(found.offset, found.metadata or "")
                    commits[found.topic, found.partition] = commit
        self._consumer.incremental_assign(assigned)
        self._consumer.resume(assigned)  # librdkafka keeps a partition paused across a revocation.
        for place in ((each.topic, each.partition) for each in assigned):
            self._partitions[place] = Partition(*place, commits.get(place))

    def _on_revoke(self, _: Consumer, revoked: list[TopicPartition]) -> None:
        if failure := self._committer.commit(self._consumer, self._drop(revoked)):
            self._logger.warning(
                "Gave up partitions of %s without their last commit (%s), so finished jobs may "
                "run again",
                self._topic,
                failure.cause,
            )

    def _on_lost(self, _: Consumer, lost: list[TopicPartition]) -> None:
        self.has_consumed, self.why_not_consuming = False, "the group has dropped it"
        self._drop(lost)

    def _drop(self, revoked: list[TopicPartition]) -> list[Partition]:
        places = {(each.topic, each.partition) for each in revoked}
        dropped = [self._partitions.pop(place) for place in places & self._partitions.keys()]
        self._paused.difference_update(dropped)
        self._revoke(dropped)
        return dropped

    def _revoke(self, partitions: list[Partition]) -> None:
        for partition in partitions:
            partition.revoke()
        self._owner.on_partitions_changed(partitions)

    def _commit_the_rest(self) -> None:
        deadline = time.monotonic() + _TIME_FOR_LAST_COMMIT
        while (
            self._committer.commit(self._consumer, self._partitions.values())
            and time.monotonic() < deadline
        ):
            self._fetch()  # A rebalance goes on only while we poll.
