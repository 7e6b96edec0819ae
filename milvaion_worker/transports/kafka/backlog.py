"""Whether the group has finished every record, as the broker sees it."""

import threading

from confluent_kafka import Consumer, KafkaException, TopicPartition

from milvaion_worker.options.kafka import KafkaOptions
from milvaion_worker.transports.kafka import settings
from milvaion_worker.transports.kafka.progress import Commit, is_all_finished
from milvaion_worker.transports.kafka.topics import Topics

_ANSWER_TIMEOUT = 2.0


class Backlog:
    """Its methods block. Its consumer never subscribes, so it takes no partition from a member."""

    def __init__(self, options: KafkaOptions, topics: Topics) -> None:
        self._topics = topics
        own = settings.CONSUMER | {"group.id": topics.group}
        self._consumer = settings.make_client(Consumer, options, own)
        self._lock = threading.Lock()

    def is_empty(self) -> bool:
        with self._lock:
            self._consumer.poll(0)  # Errors would pile up in its queue.
            try:
                # The commits come first: a retry is written before its job's record is committed.
                commits = self._consumer.committed(self._list_partitions(), _ANSWER_TIMEOUT)
                return all(map(self._has_reached_end, commits))
            except KafkaException:
                return False

    def close(self) -> None:
        with self._lock:
            self._consumer.close()

    def _list_partitions(self) -> list[TopicPartition]:
        partitions: list[TopicPartition] = []
        for name in (self._topics.jobs, self._topics.retries):
            topic = self._consumer.list_topics(name, _ANSWER_TIMEOUT).topics[name]
            if topic.error:
                raise KafkaException(topic.error)
            partitions += (TopicPartition(name, number) for number in topic.partitions)
        return partitions

    def _has_reached_end(self, found: TopicPartition) -> bool:
        if found.error:
            return False
        watermarks = self._consumer.get_watermark_offsets(found, _ANSWER_TIMEOUT)
        commit = Commit(found.offset, found.metadata or "")
        return watermarks is not None and is_all_finished(range(*watermarks), commit)
