"""What librdkafka is told."""

import os
from collections.abc import Callable
from typing import Any, TypeVar

from confluent_kafka import Consumer, KafkaError, KafkaException

from milvaion_worker.errors import ConfigurationError
from milvaion_worker.options.kafka import KafkaOptions
from milvaion_worker.transports.kafka.statistics import Statistics, reporting_to
from milvaion_worker.transports.kafka.threads import require_spare_threads

T = TypeVar("T")

ASSIGNOR = "cooperative-sticky"

PRODUCER = {
    "acks": "all",
    "enable.idempotence": True,
    # The scheduler's partitioner, so that one occurrence's statuses share a partition.
    "partitioner": "murmur2_random",
    # Each partition costs a request. Lingering lets the statuses of many jobs share one.
    "linger.ms": 25,
    "message.timeout.ms": 30_000,
    # A retry is its job's record plus headers, so only the broker can say whether it fits.
    "message.max.bytes": 100_000_000,
}

_CONSUMER = {
    # librdkafka plans to change its default to a protocol that refuses the settings below.
    "group.protocol": "classic",
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "auto.offset.reset": "earliest",
    "partition.assignment.strategy": ASSIGNOR,
    # How long the partitions of a dead worker lie idle.
    "session.timeout.ms": 10_000,
    "heartbeat.interval.ms": 1000,
    # A partition that resumes has to wait for the fetch in flight.
    "fetch.wait.max.ms": 200,
    "fetch.queue.backoff.ms": 10,
    # We buffer records ourselves, and a pause throws away what was fetched ahead.
    "queued.max.messages.kbytes": 4096,
    "queued.min.messages": 1000,  # The limit above counts no headers, and none of the overhead.
    "max.partition.fetch.bytes": 256 * 1024,
}
_MAX_POLL_INTERVAL_MS = 60_000
"""How long a member whose thread is blocked keeps its partitions, or holds up a rebalance."""
_SHORTEST_STALL_TIMEOUT = 3.0
_DEFAULT_SESSION_TIMEOUT_MS = 45_000
"""librdkafka's default, which applies if `client_config` unsets our value with `None`."""


def for_consumer(options: KafkaOptions, group: str) -> dict[str, Any]:
    return _CONSUMER | {"group.id": group, "max.poll.interval.ms": _max_poll_interval_ms(options)}


def validate_consumer(options: KafkaOptions, group: str) -> None:
    """Raise `ConfigurationError` for bad settings, by creating a consumer that has no brokers."""
    own = for_consumer(options, group) | {"bootstrap.servers": None}
    make_client(Consumer, options, own).close()


def stall_timeout(options: KafkaOptions) -> float:
    """Seconds. An ordinary rebalance can take one session timeout, to wait for a dead member."""
    return max(2 * _session_timeout_ms(options) / 1000, _SHORTEST_STALL_TIMEOUT)


def longest_rebalance(options: KafkaOptions) -> float:
    """Seconds that the coordinator waits for a member that sends heartbeats but does not rejoin."""
    return _max_poll_interval_ms(options) / 1000


def make_client(
    make: Callable[[dict[str, Any]], T],
    options: KafkaOptions,
    own: dict[str, Any],
    on_statistics: Callable[[Statistics], None] | None = None,
) -> T:
    """Raises `ConfigurationError`, or `OSError` if the process can start no more threads."""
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
        "log_level": 0,  # librdkafka logs straight to stderr. We report its errors ourselves.
    }
    overrides = dict(options.client_config or {})
    statistics = reporting_to(on_statistics, overrides) if on_statistics else {}
    settings = common | own | overrides | statistics
    require_spare_threads()
    try:
        return make({name: value for name, value in settings.items() if value is not None})
    except KafkaException as error:
        if error.args[0].code() == KafkaError._CRIT_SYS_RESOURCE:
            raise OSError(error.args[0].str()) from None
        raise ConfigurationError(
            f"The Kafka client refused its settings: {error.args[0].str()}. "
            "Check the TLS files and client_config."
        ) from None


def _max_poll_interval_ms(options: KafkaOptions) -> int:
    return max(_MAX_POLL_INTERVAL_MS, _session_timeout_ms(options))


def _session_timeout_ms(options: KafkaOptions) -> int:
    settings: dict[str, Any] = _CONSUMER | dict(options.client_config or {})
    return int(float(settings["session.timeout.ms"] or _DEFAULT_SESSION_TIMEOUT_MS))
