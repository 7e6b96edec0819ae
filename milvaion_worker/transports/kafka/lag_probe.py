"""Whether the group has finished every record, as the broker sees it."""

from confluent_kafka import Consumer, KafkaException, TopicPartition

from milvaion_worker.options.kafka import KafkaOptions
from milvaion_worker.transports.kafka import settings
from milvaion_worker.transports.kafka.offset_tracker import Commit, is_all_finished
from milvaion_worker.transports.kafka.topics import Topics

_ANSWER_TIMEOUT = 2.0


class LagProbe:
    """Its methods block. Its consumer never subscribes, so it takes no partition from a member."""

    def __init__(self, options: KafkaOptions, topics: Topics) -> None:
        self._options = options
        self._topics = topics
        self._consumer: Consumer | None = None

    def is_empty(self) -> bool:
        own = settings.for_consumer(self._options, self._topics.group)
        try:
            if self._consumer is None:
                self._consumer = settings.make_client(Consumer, self._options, own)
            consumer = self._consumer
            consumer.poll(0)  # Errors would otherwise pile up in the consumer's queue.
            # Read commits before watermarks: a retry is produced before its original is committed.
            commits = consumer.committed(self._list_partitions(consumer), _ANSWER_TIMEOUT)
            return all(_has_reached_end(consumer, commit) for commit in commits)
        except (KafkaException, OSError):
            self.close()  # A client can stay broken after an outage.
            return False

    def close(self) -> None:
        consumer, self._consumer = self._consumer, None
        if consumer is not None:
            consumer.close()

    def _list_partitions(self, consumer: Consumer) -> list[TopicPartition]:
        partitions: list[TopicPartition] = []
        for name in (self._topics.jobs, self._topics.retries):
            topic = consumer.list_topics(name, _ANSWER_TIMEOUT).topics[name]
            if topic.error:
                raise KafkaException(topic.error)
            partitions += (TopicPartition(name, number) for number in topic.partitions)
        return partitions


def _has_reached_end(consumer: Consumer, found: TopicPartition) -> bool:
    if found.error:
        return False
    watermarks = consumer.get_watermark_offsets(found, _ANSWER_TIMEOUT)
    commit = Commit(found.offset, found.metadata or "")
    return watermarks is not None and is_all_finished(range(*watermarks), commit)
