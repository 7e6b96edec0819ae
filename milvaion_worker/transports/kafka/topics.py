"""The topics and the group, named as the scheduler and the other SDKs name them."""

from collections.abc import Collection

from milvaion_worker.errors import ConfigurationError
from milvaion_worker.options import WorkerOptions
from milvaion_worker.protocol.outgoing import Stream

_STREAM_NAMES = {
    Stream.STATUS: "status",
    Stream.LOGS: "logs",
    Stream.HEARTBEAT: "heartbeats",
    Stream.REGISTRATION: "registrations",
    Stream.DEAD_LETTER: "dlq",
}


class Topics:
    def __init__(self, options: WorkerOptions) -> None:
        self.may_create = options.kafka.auto_create_topics
        stem, worker = f"{options.kafka.topic_prefix or ''}milvaion", options.worker_id.lower()
        self.group = f"{stem}.worker.{worker}"
        self.jobs = f"{stem}.jobs.{worker}"
        self.retries = f"{self.jobs}.retry"
        self.delay = f"{self.jobs}.delay"
        self.of_stream = {stream: f"{stem}.{name}" for stream, name in _STREAM_NAMES.items()}
        self.all = (self.jobs, self.retries, *self.of_stream.values())
        """Without the delay topic, which is this SDK's own and optional."""

    def other_than(self, names: Collection[str]) -> list[str]:
        return [topic for topic in self.all if topic not in names]

    def to_create(self, existing: Collection[str]) -> list[str]:
        """The scheduler never creates a job topic, and cannot dispatch without one."""
        missing = self.other_than(existing)
        if missing and not self.may_create:
            raise ConfigurationError(
                f"Kafka lacks these topics: {', '.join(missing)}. "
                "Create them, or turn on auto_create_topics (MILVAION_KAFKA_AUTO_CREATE_TOPICS). "
                "topic_prefix must agree with the scheduler's Kafka TopicPrefix."
            )
        return missing
