"""The topics and the group, named as the scheduler and the other SDKs name them."""

from collections.abc import Collection

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from milvaion_worker.errors import ConfigurationError
from milvaion_worker.options import WorkerOptions
from milvaion_worker.protocol.outgoing import Stream
from milvaion_worker.transports.kafka.settings import make_client

_STREAM_NAMES = {
    Stream.STATUS: "status",
    Stream.LOGS: "logs",
    Stream.HEARTBEAT: "heartbeats",
    Stream.REGISTRATION: "registrations",
    Stream.DEAD_LETTER: "dlq",
}
_TIME_TO_CREATE = 10.0


class Topics:
    def __init__(self, options: WorkerOptions) -> None:
        self._options = options.kafka
        stem, worker = f"{options.kafka.topic_prefix or ''}milvaion", options.worker_id.lower()
        self.group = f"{stem}.worker.{worker}"
        self.jobs = f"{stem}.jobs.{worker}"
        self.retries = f"{self.jobs}.retry"
        self.of_stream = {stream: f"{stem}.{name}" for stream, name in _STREAM_NAMES.items()}
        self.all = (self.jobs, self.retries, *self.of_stream.values())

    def ensure(self, existing: Collection[str]) -> None:
        """Blocks. The scheduler never creates a job topic, and cannot dispatch without one."""
        missing = [topic for topic in self.all if topic not in existing]
        if missing and not self._options.auto_create_topics:
            raise ConfigurationError(
                f"Kafka lacks these topics, or hides them from this user: {', '.join(missing)}. "
                "Create them, or turn on auto_create_topics (MILVAION_KAFKA_AUTO_CREATE_TOPICS). "
                "topic_prefix must agree with the scheduler's Kafka TopicPrefix."
            )
        if missing:
            self._create(missing)

    def _create(self, names: list[str]) -> None:
        options = self._options
        admin = make_client(AdminClient, options, {})
        topics = [NewTopic(n, options.num_partitions, options.replication_factor) for n in names]
        for name, creation in admin.create_topics(topics, request_timeout=_TIME_TO_CREATE).items():
            try:
                creation.result()
            except KafkaException as refusal:
                error = refusal.args[0]
                if error.code() < 0 or error.retriable():  # The client's own codes are negative.
                    raise ConnectionError(f"it did not create {name}: {error.str()}") from None
                if error.code() != KafkaError.TOPIC_ALREADY_EXISTS:
                    raise ConfigurationError(
                        f"Kafka refused to create the topic {name}: {error.str().rstrip('.')}. "
                        "Check num_partitions, replication_factor and this user's permissions, "
                        "or create it yourself."
                    ) from None
