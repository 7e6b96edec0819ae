"""Commits what is finished, and keeps track of commits that fail."""

import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from milvaion_worker.transports.kafka.partition import Partition


class CommitFailure(NamedTuple):
    since: float
    """By `time.monotonic`."""
    cause: str


class Committer:
    def __init__(self, on_error: Callable[[KafkaError], None]) -> None:
        self.failure: CommitFailure | None = None
        """Set while every commit fails. Any thread may read it."""
        self._on_error = on_error

    def commit(self, consumer: Consumer, partitions: Iterable[Partition]) -> CommitFailure | None:
        """Offsets that fail to commit, as during a rebalance, are included in the next commit."""
        if error := _commit(consumer, partitions):
            since = self.failure.since if self.failure else time.monotonic()
            self.failure = CommitFailure(since, error.str())
            self._on_error(error)
        else:
            self.failure = None
        return self.failure


def _commit(consumer: Consumer, partitions: Iterable[Partition]) -> KafkaError | None:
    pending = {(p.topic, p.number): (p, c) for p in partitions if (c := p.uncommitted())}
    offsets = [TopicPartition(*place, *commit) for place, (_, commit) in pending.items()]
    try:
        answers = offsets and consumer.commit(offsets=offsets, asynchronous=False)
    except KafkaException as failure:
        error: KafkaError = failure.args[0]
        return error
    for answer in answers:
        if not answer.error:
            pending[answer.topic, answer.partition][0].mark_committed()
    return next((answer.error for answer in answers if answer.error), None)
