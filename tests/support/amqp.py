"""Milvaion's names on RabbitMQ, and what it demands of a message's envelope."""

import pika.spec

from tests.support.broker import HOPS
from tests.support.messages import Kind

JOBS_EXCHANGE = "jobs.topic"
DEAD_LETTER_EXCHANGE = "dlx_scheduled_jobs"
DEAD_LETTER_KEY = "failed_jobs"
DEAD_LETTER_QUEUE = "failed_jobs_queue"
JOB_QUEUE_PREFIX = "scheduled_jobs_queue."
JOB_QUEUE_ARGUMENTS = {
    "x-dead-letter-exchange": DEAD_LETTER_EXCHANGE,
    "x-dead-letter-routing-key": DEAD_LETTER_KEY,
}
SCHEDULER_QUEUES = {
    "job_status_updates_queue": Kind.STATUS,
    "worker_logs_queue": Kind.LOG_BATCH,
    "worker_heartbeat_queue": Kind.HEARTBEAT,
    "worker_registration_queue": Kind.REGISTRATION,
    DEAD_LETTER_QUEUE: Kind.DEAD_LETTER,
}
PERSISTENT = 2

# .NET reads an id only from a long string, and a count only from a signed 32-bit integer.
_HEADER_TYPES = {"OccurrenceId": "S", "CorrelationId": "S", "x-retry-count": "I", "MaxRetries": "I"}


class _PropertiesWithBytes(pika.spec.BasicProperties):
    """Keeps the encoded form, because decoding forgets the AMQP type of each header."""

    def decode(self, encoded, offset=0):
        self.encoded = bytes(encoded[offset:])
        return super().decode(encoded, offset)


pika.spec.props[pika.spec.BasicProperties.INDEX] = _PropertiesWithBytes


def job_queue(routing_pattern):
    return JOB_QUEUE_PREFIX + routing_pattern.replace("*", "wildcard").replace("#", "all")


def delay_queues(worker_id):
    """By the length of their hop. Those of the hops that have ended are under their own names."""
    names = {hop: f"{hop}s" for hop in HOPS}
    names |= {name: name for name in ("ended_1s", "ended_20s", "ended_300s")}
    return {key: f"milvaion_delay.{worker_id.lower()}.{name}" for key, name in names.items()}


def check_envelope(kind, properties, encoded):
    """`properties` is a dict of a message's AMQP properties, and `encoded` their bytes."""
    if kind is Kind.UNREADABLE:
        return
    if (properties.get("delivery_mode") == PERSISTENT) == (kind is Kind.HEARTBEAT):
        yield "Heartbeats must be transient, and everything else persistent."
    if kind in (Kind.RETRY, Kind.DEAD_LETTER):
        headers = properties.get("headers") or {}
        # A job that is handed back keeps the headers that it came with, and gains none of a retry.
        is_copy = kind is Kind.RETRY and "x-redelivered" in headers
        for name, expected in _HEADER_TYPES.items():
            found = _header_type(name, encoded)
            if found != expected and (found or not is_copy):
                yield f"Header {name} must have the AMQP type {expected}, not {found}."
        ids = {headers[name] for name in ("OccurrenceId", "CorrelationId") if name in headers}
        if ids - {properties.get("correlation_id")}:
            yield "OccurrenceId, CorrelationId and correlation_id must be the same."


def _header_type(name, encoded):
    _, found, rest = encoded.partition(bytes([len(name)]) + name.encode())
    return chr(rest[0]) if found else None
