"""What the group has yet to finish, as the broker sees it."""

from collections.abc import Iterable, Iterator

from confluent_kafka import Consumer, KafkaException, TopicPartition

from milvaion_worker.options.kafka import KafkaOptions
from milvaion_worker.transports.kafka import settings
from milvaion_worker.transports.kafka.offset_tracker import Commit, is_all_finished

_ANSWER_TIMEOUT = 2.0


class LagProbe:
    """Its methods block. Its consumer never subscribes, so it takes no partition from a member."""

    def __init__(self, options: KafkaOptions, group: str) -> None:
        self._options = options
        self._group = group
        self._consumer: Consumer | None = None

    def is_empty(self, topics: Iterable[str]) -> bool:
        try:
            return all(is_all_finished(log, commit) for log, commit in self._read(topics))
        except (KafkaException, OSError):
            self.close()  # A client can stay broken after an outage.
            return False

    def count_uncommitted(self, topic: str) -> int | None:
        try:
            return sum(
                len(range(max(commit.offset, log.start), log.stop))
                for log, commit in self._read([topic])
            )
        except (KafkaException, OSError):
            self.close()
            return None

    def close(self) -> None:
        consumer, self._consumer = self._consumer, None
        if consumer is not None:
            consumer.close()

    def _read(self, topics: Iterable[str]) -> Iterator[tuple[range, Commit]]:
        """The offsets that each partition has, and the group's commit for it."""
        if self._consumer is None:
            own = settings.for_consumer(self._options, self._group)
            self._consumer = settings.make_client(Consumer, self._options, own)
        consumer = self._consumer
        consumer.poll(0)  # Errors would otherwise pile up in the consumer's queue.
        partitions = [each for topic in topics for each in _list_partitions(consumer, topic)]
        # Read commits before watermarks: a retry is produced before its original is committed.
        for found in consumer.committed(partitions, _ANSWER_TIMEOUT):
            if found.error:
                raise KafkaException(found.error)
            if not (watermarks := consumer.get_watermark_offsets(found, _ANSWER_TIMEOUT)):
                raise TimeoutError
            yield range(*watermarks), Commit(found.offset, found.metadata or "")


def _list_partitions(consumer: Consumer, name: str) -> list[TopicPartition]:
    topic = consumer.list_topics(name, _ANSWER_TIMEOUT).topics[name]
    if topic.error:
        raise KafkaException(topic.error)
    return [TopicPartition(name, number) for number in topic.partitions]
