"""What librdkafka is told."""

import os
from collections.abc import Callable
from typing import Any, TypeVar

from confluent_kafka import KafkaException

from milvaion_worker.errors import ConfigurationError
from milvaion_worker.options.kafka import KafkaOptions

T = TypeVar("T")

PRODUCER = {
    "acks": "all",
    "enable.idempotence": True,
    # As the scheduler's client, so that one occurrence's statuses share a partition.
    "partitioner": "murmur2_random",
    # Each partition costs a request. This lets a short job's two statuses share one.
    "linger.ms": 25,
    "message.timeout.ms": 30_000,
    # A retry is its job's record plus headers, so only the broker can say whether it fits.
    "message.max.bytes": 100_000_000,
}

CONSUMER = {
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "auto.offset.reset": "earliest",
    "partition.assignment.strategy": "cooperative-sticky",
    # How long the partitions of a dead worker lie idle.
    "session.timeout.ms": 10_000,
    "heartbeat.interval.ms": 1000,
    # A partition that resumes has to wait for the fetch in flight.
    "fetch.wait.max.ms": 200,
    "fetch.queue.backoff.ms": 10,
    # We buffer records ourselves, and a pause throws away what was fetched ahead.
    "queued.max.messages.kbytes": 4096,
    "max.partition.fetch.bytes": 256 * 1024,
}


def make_client(
    make: Callable[[dict[str, Any]], T], options: KafkaOptions, own: dict[str, Any]
) -> T:
    protocol = "ssl" if options.tls else "plaintext"
    common = {
        "bootstrap.servers": ",".join(options.brokers),
        "client.id": "milvaion-worker",
        "security.protocol": f"sasl_{protocol}" if options.sasl_mechanism else protocol,
        "sasl.mechanism": options.sasl_mechanism and options.sasl_mechanism.upper(),
        "sasl.username": options.sasl_username,
        "sasl.password": options.sasl_password,
        "ssl.ca.location": options.tls_ca_file and os.fspath(options.tls_ca_file),
        "ssl.certificate.location": options.tls_cert_file and os.fspath(options.tls_cert_file),
        "ssl.key.location": options.tls_key_file and os.fspath(options.tls_key_file),
        "reconnect.backoff.max.ms": 5000,
        "allow.auto.create.topics": False,
        "log_level": 0,  # It writes straight to stderr. We report its errors ourselves.
    }
    settings = common | own | dict(options.client_config or {})
    try:
        return make({name: value for name, value in settings.items() if value is not None})
    except KafkaException as error:
        raise ConfigurationError(
            f"The Kafka client refused its settings: {error.args[0].str()}. "
            "Check the TLS files and client_config."
        ) from None
