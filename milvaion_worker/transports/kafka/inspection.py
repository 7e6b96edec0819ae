"""Looks at the cluster as the worker would, without joining the group or creating a topic."""

import asyncio
from collections.abc import AsyncIterator, Collection

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from milvaion_worker.errors import ConfigurationError
from milvaion_worker.jobs.app import App
from milvaion_worker.options import WorkerOptions
from milvaion_worker.transports.findings import Finding
from milvaion_worker.transports.kafka.errors import explain
from milvaion_worker.transports.kafka.settings import make_client
from milvaion_worker.transports.kafka.topics import Topics

_ANSWER_TIMEOUT = 5.0
_TIME_PER_TRY = 0.5


async def inspect(app: App) -> AsyncIterator[Finding]:
    """Raises if it cannot log in."""
    options = app.options
    errors: list[KafkaError] = []
    admin = make_client(AdminClient, options.kafka, {"error_cb": errors.append})
    existing = await _list_topics(admin, errors)
    yield Finding("ok", "Kafka", f"Connected to {','.join(options.kafka.brokers)}")
    try:
        yield await asyncio.to_thread(_inspect_topics, admin, options, existing)
    except ConfigurationError as problem:
        yield Finding("fail", "topics", str(problem))


async def _list_topics(admin: AdminClient, errors: list[KafkaError]) -> Collection[str]:
    """The call only ever times out. The reason comes through the error callback."""
    while True:
        try:
            return (await asyncio.to_thread(admin.list_topics, timeout=_TIME_PER_TRY)).topics
        except KafkaException:
            admin.poll(0)
        reasons = [error for error in errors if error.code() != KafkaError._ALL_BROKERS_DOWN]
        # One broker of several may be down, and the next one answer.
        if reasons and len(reasons) < len(errors):
            raise explain(reasons[-1])


def _inspect_topics(
    admin: AdminClient, options: WorkerOptions, existing: Collection[str]
) -> Finding:
    topics, kafka = Topics(options), options.kafka
    missing = [topic for topic in topics.all if topic not in existing]
    if not missing:
        return Finding("ok", "topics", f"All exist, and jobs come on {topics.jobs}")
    if not kafka.auto_create_topics:
        topics.ensure(existing)  # It refuses, in the worker's own words.
    wanted = [NewTopic(name, kafka.num_partitions, kafka.replication_factor) for name in missing]
    trials = admin.create_topics(wanted, validate_only=True, request_timeout=_ANSWER_TIMEOUT)
    for name, trial in trials.items():
        if isinstance(refusal := trial.exception(), KafkaException):
            raise ConfigurationError(
                f"Kafka would not create {name}: {refusal.args[0].str().rstrip('.')}. Check "
                "num_partitions, replication_factor and this user's permissions, or create it."
            )
    if len(missing) < len(topics.all):
        return Finding("ok", "topics", f"The worker will create {', '.join(missing)}")
    return Finding(
        "warn",
        "topics",
        "None of Milvaion's exist, and the worker will create them. If the scheduler is running, "
        "set topic_prefix (MILVAION_KAFKA_TOPIC_PREFIX) to its Kafka TopicPrefix.",
    )
