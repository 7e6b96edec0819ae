"""The options of the Kafka transport."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any, ClassVar, Self

from milvaion_worker.errors import ConfigurationError
from milvaion_worker.options import kinds
from milvaion_worker.options.fields import Options, option
from milvaion_worker.options.kinds import Kind

_OURS_TO_SET = frozenset(
    {
        "acks",
        "auto.commit.enable",
        "auto.commit.interval.ms",
        "auto.offset.reset",
        "enable.auto.commit",
        "enable.auto.offset.store",
        "enable.idempotence",
        "group.id",
        "group.instance.id",
        "partition.assignment.strategy",
        "request.required.acks",
        "transactional.id",
    }
)
_READ_BY_US = ("session.timeout.ms", "statistics.interval.ms")


def _check_brokers(value: Any) -> tuple[str, ...]:
    listed = value.replace(",", " ").split() if isinstance(value, str) else value
    brokers = tuple(map(str.strip, listed))
    address = r"(\w+://)?([\w.-]+|\[[0-9A-Fa-f:.]+\])(:\d{1,5})?"
    kinds.require(brokers and all(re.fullmatch(address, broker) for broker in brokers))
    return brokers


def _check_replication(value: Any) -> int:
    kinds.require(value != 0)
    return int(kinds.whole_number(-1).check(value))


def _check_client_config(config: Mapping[str, Any]) -> None:
    if refused := sorted(_OURS_TO_SET.intersection(config)):
        raise ConfigurationError(
            f"client_config cannot set {', '.join(refused)}: the worker's commits and "
            "its place in the group depend on it."
        )
    if str(config.get("group.protocol") or "classic").lower() != "classic":
        raise ConfigurationError(
            "client_config cannot change group.protocol from 'classic', which all workers of "
            "a group use with the cooperative-sticky assignor. Remove the setting."
        )
    for name in _READ_BY_US:
        if not re.fullmatch(r"\s*[0-9]+(\.[0-9]*)?\s*", str(config.get(name) or 0)):
            raise ConfigurationError(
                f"{name} in client_config cannot be {config[name]!r}. It must be a number."
            )


_BROKERS = Kind("one or more of host:port, separated by commas", _check_brokers, mask=",".join)
_REPLICATION = Kind("a whole number from 1 up, or -1 for the broker's own", _check_replication, int)
_SETTINGS = Kind(
    "a dict of librdkafka settings", dict, parse=None, mask=lambda config: f"<{', '.join(config)}>"
)
_FILE = kinds.PATH.or_none()


@dataclass(frozen=True, kw_only=True, repr=False)
class KafkaOptions(Options):
    """How a worker with `transport="kafka"` connects and consumes."""

    _variable_prefix: ClassVar[str] = "MILVAION_KAFKA_"

    brokers: str | Sequence[str] = option(
        _BROKERS,
        "MILVAION_KAFKA_BOOTSTRAP_SERVERS",
        "KAFKA_BOOTSTRAP_SERVERS",
        default="localhost:9092",
    )
    tls: bool = option(kinds.FLAG, default=False)
    """Setting any of the `tls_*_file` options turns TLS on too."""
    tls_ca_file: str | PathLike[str] | None = option(_FILE, default=None)
    tls_cert_file: str | PathLike[str] | None = option(_FILE, default=None)
    tls_key_file: str | PathLike[str] | None = option(_FILE, default=None)
    sasl_mechanism: str | None = option(
        kinds.choice("plain", "scram-sha-256", "scram-sha-512").or_none(), default=None
    )
    sasl_username: str | None = option(kinds.TEXT.optional(), default=None)
    sasl_password: str | None = option(kinds.SECRET.optional(), default=None)

    topic_prefix: str | None = option(
        kinds.matching(
            r"[A-Za-z0-9._-]{0,100}",
            "letters, digits, dots, underscores and hyphens, as in the scheduler's TopicPrefix",
        ).optional(),
        default=None,
    )
    auto_create_topics: bool = option(kinds.FLAG, default=True)
    num_partitions: int = option(
        kinds.whole_number(1),
        "MILVAION_KAFKA_PARTITIONS",
        "MILVAION_KAFKA_NUM_PARTITIONS",
        default=12,
    )
    replication_factor: int = option(_REPLICATION, default=-1)
    max_in_flight_per_partition: int | None = option(kinds.whole_number(1).or_none(), default=None)
    """With 1, a partition's jobs run in order. With `None`, only the slots limit them."""
    client_config: Mapping[str, Any] | None = option(_SETTINGS.optional(), default=None)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.tls_ca_file or self.tls_cert_file:
            object.__setattr__(self, "tls", True)
        self._require_together("tls_cert_file", "tls_key_file")
        self._require_together("sasl_mechanism", "sasl_username", "sasl_password")
        _check_client_config(self.client_config or {})

    @classmethod
    def from_env(cls, **overrides: Any) -> Self:
        """Read the `MILVAION_KAFKA_*` variables. An argument beats a variable."""
        return cls(**cls._with_variables(overrides))

    def _require_together(self, *names: str) -> None:
        missing = [name for name in names if not getattr(self, name)]
        if 0 < len(missing) < len(names):
            wanted = " and ".join(f"{n} ({self._variable_prefix}{n.upper()})" for n in missing)
            raise ConfigurationError(f"Kafka's {', '.join(names)} go together. Also set {wanted}.")
