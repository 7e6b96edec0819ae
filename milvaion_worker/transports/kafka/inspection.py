"""Looks at the cluster as the worker would, without joining the group or writing anything."""

import asyncio
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import closing
from functools import partial

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient

from milvaion_worker.errors import ConfigurationError
from milvaion_worker.jobs.registration.app import App
from milvaion_worker.options.kafka import KafkaOptions
from milvaion_worker.transports.findings import Finding
from milvaion_worker.transports.hops import WITHOUT_DELAYS
from milvaion_worker.transports.kafka import delay_topic
from milvaion_worker.transports.kafka.admin import Admin
from milvaion_worker.transports.kafka.errors import explain
from milvaion_worker.transports.kafka.lag_probe import LagProbe
from milvaion_worker.transports.kafka.permissions import require_permissions
from milvaion_worker.transports.kafka.settings import ASSIGNOR, make_client, validate_consumer
from milvaion_worker.transports.kafka.topics import Topics

_TIME_PER_TRY = 0.5


async def inspect(app: App) -> AsyncIterator[Finding]:
    """Raises if it cannot log in."""
    options, topics = app.options.kafka, Topics(app.options)
    validate_consumer(options, topics.group)
    listed = await _list_topics(options)
    yield Finding("ok", "Kafka", f"Connected to {','.join(options.brokers)}")
    with closing(Admin(options)) as admin:
        if hidden := await asyncio.to_thread(admin.hidden_topics, topics.other_than(listed)):
            yield Finding("warn", "topics", f"Kafka hides {', '.join(hidden)} from this user")
        else:
            yield await _run_check("topics", partial(_inspect_topics, admin, topics, listed))
        yield await _run_check(
            "ACLs", partial(_inspect_permissions, admin, topics, [*listed, *hidden])
        )
        yield await asyncio.to_thread(_inspect_waits, admin, options, topics, listed)
        assignor = await asyncio.to_thread(admin.assignor_of_group, topics.group)
    if assignor and assignor != ASSIGNOR:
        text = (
            f"The members of {topics.group} use the assignor {assignor}. Unless they all offer "
            f"{ASSIGNOR} too, Kafka will refuse this worker until they have stopped."
        )
        yield Finding("warn", "group", text)


async def _run_check(subject: str, check: Callable[[], Finding]) -> Finding:
    try:
        return await asyncio.to_thread(check)
    except ConfigurationError as problem:
        return Finding("fail", subject, str(problem))


async def _list_topics(options: KafkaOptions) -> Collection[str]:
    """`list_topics` fails only by timing out. The real cause comes through the error callback."""
    errors: list[KafkaError] = []
    admin = make_client(AdminClient, options, {"error_cb": errors.append})
    while True:
        try:
            return (await asyncio.to_thread(admin.list_topics, timeout=_TIME_PER_TRY)).topics
        except KafkaException:
            admin.poll(0)
        reasons = [error for error in errors if error.code() != KafkaError._ALL_BROKERS_DOWN]
        # Give up only after ALL_BROKERS_DOWN: one broker may be down while the next answers.
        if reasons and len(reasons) < len(errors):
            raise explain(reasons[-1])


def _inspect_topics(admin: Admin, topics: Topics, existing: Collection[str]) -> Finding:
    if not (missing := topics.to_create(existing)):
        return Finding("ok", "topics", f"All exist, and jobs come on {topics.jobs}")
    admin.create_topics(missing, validate_only=True)
    if len(missing) < len(topics.all):
        return Finding("ok", "topics", f"The worker will create {', '.join(missing)}")
    return Finding(
        "warn",
        "topics",
        "None of Milvaion's exist, and the worker will create them. If the scheduler is running, "
        "set topic_prefix (MILVAION_KAFKA_TOPIC_PREFIX) to its Kafka TopicPrefix.",
    )


def _inspect_waits(
    admin: Admin, options: KafkaOptions, topics: Topics, existing: Collection[str]
) -> Finding:
    try:
        delay_topic.prepare(admin, topics, existing, validate_only=True)
    except ConfigurationError as problem:
        return Finding("warn", "waits", f"{problem} Until then, {WITHOUT_DELAYS}.")
    if topics.delay not in existing:
        return Finding("ok", "waits", f"The worker will create {topics.delay}")
    with closing(LagProbe(options, topics.group)) as probe:
        if (count := probe.count_uncommitted(topics.delay)) is None:
            return Finding("warn", "waits", f"Kafka does not tell what waits in {topics.delay}")
    return Finding("ok", "waits", f"{count} job(s) wait in {topics.delay}")


def _inspect_permissions(admin: Admin, topics: Topics, existing: Collection[str]) -> Finding:
    permissions = require_permissions(admin, topics, existing)
    if not permissions.may_requeue:
        text = (
            f"This user lacks Write on the topic {topics.jobs}, so a job that a shutdown "
            "interrupts cannot be written back. It stays uncommitted, and still runs again."
        )
        return Finding("warn", "ACLs", text)
    if permissions.unknown:
        text = (
            f"Kafka does not tell what this user may do with {', '.join(permissions.unknown)}. "
            "The worker asks again at its start, once all the topics exist."
        )
        return Finding("warn", "ACLs", text)
    return Finding("ok", "ACLs", f"This user may join {topics.group}, take jobs and report them")
