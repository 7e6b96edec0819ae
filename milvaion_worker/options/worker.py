"""The options of a worker."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

from milvaion_worker.errors import ConfigurationError
from milvaion_worker.options import kinds
from milvaion_worker.options.client import API_KEY, API_URL, ClientOptions
from milvaion_worker.options.cpus import usable_cpus
from milvaion_worker.options.extras import require_extra
from milvaion_worker.options.fields import Options, option
from milvaion_worker.options.kafka import KafkaOptions
from milvaion_worker.options.kinds import Backoff, Duration
from milvaion_worker.options.logger import default_logger
from milvaion_worker.options.rabbitmq_url import RABBITMQ_URL
from milvaion_worker.options.redis_url import REDIS_URL
from milvaion_worker.protocol.names import DEFAULT_REDIS_KEY_PREFIX

_LONGEST_SILENCE = 240
"""Milvaion gives a job up after five silent minutes."""
_JOB_HEARTBEATS_PER_WAIT_HEARTBEAT = 4


@dataclass(frozen=True, kw_only=True, repr=False)
class WorkerOptions(Options):
    """How a worker connects and runs its jobs. Durations are seconds or a `timedelta`."""

    worker_id: str = option(kinds.WORKER_ID)
    """Names the application in Milvaion. All its replicas share it."""
    version: str = option(kinds.TEXT, default="1.0.0")

    transport: Literal["rabbitmq", "kafka"] = option(
        kinds.choice("rabbitmq", "kafka", why=", as in MilvaionConfig:Transport:Type"),
        default="rabbitmq",
    )
    kafka: KafkaOptions = option(
        kinds.instance_of(KafkaOptions, "a KafkaOptions"), default_factory=KafkaOptions
    )
    rabbitmq_url: str | Sequence[str] = option(
        RABBITMQ_URL,
        default="amqp://guest:guest@localhost:5672/",
    )
    """For a cluster, a list, or URLs separated by commas. Several become a tuple."""
    queue_type: Literal["classic", "quorum"] = option(
        kinds.choice("classic", "quorum", why=", as in MilvaionConfig:RabbitMQ:QueueType"),
        "MILVAION_RABBITMQ_QUEUE_TYPE",
        default="classic",
    )
    redis_url: str | None = option(REDIS_URL.or_none(), default="redis://localhost:6379")
    """`None` turns Redis off, and with it cancellation."""
    redis_key_prefix: str = option(
        kinds.matching(r"[^\x00-\x1f]*", "text, as in MilvaionConfig:Redis:KeyPrefix"),
        default=DEFAULT_REDIS_KEY_PREFIX,
    )

    execution_timeout: Duration = option(kinds.duration(), default=3600)
    """0 means no timeout."""
    heartbeat_interval: Duration = option(
        kinds.duration(positive=True, at_most=60, why=" (Milvaion forgets a silent instance)"),
        default=30,
    )
    job_heartbeat_interval: Duration = option(kinds.duration(positive=True), default=60)
    wait_heartbeat_interval: Duration | None = option(
        kinds.duration(positive=True, at_most=_LONGEST_SILENCE).or_none(), default=None
    )
    """For a job that waits in the broker. `None` means four times `job_heartbeat_interval`."""
    startup_timeout: Duration = option(kinds.duration(positive=True), default=30)
    shutdown_timeout: Duration = option(kinds.duration(), default=30)
    kill_grace: Duration = option(kinds.duration(), default=2)
    """How long a job that was told to stop may clean up before it is killed."""

    max_parallel_jobs: int = option(
        kinds.whole_number(1, 10_000), default_factory=lambda: 2 * usable_cpus()
    )
    isolation: Literal["fork", "spawn", "thread"] = option(
        kinds.choice("fork", "spawn", "thread"),
        default_factory=lambda: "fork" if hasattr(os, "fork") else "thread",
    )
    jobs_per_process: int = option(kinds.whole_number(0), default=1)
    """How many jobs of one name a process runs before it is replaced. 0 means no limit."""

    coordination: bool = option(kinds.FLAG, default=True)
    """Whether instances agree through Redis on who runs a redelivered message."""
    claim_timeout: Duration = option(kinds.duration(positive=True), default=15)
    """How long a dead instance's claims keep other instances from running its jobs."""
    max_crashes: int = option(kinds.whole_number(1), default=3)
    """How often one message may take its worker down before it fails for good."""
    fleet_capacity: int | None = option(kinds.whole_number(1).or_none(), default=None)
    """How many jobs all instances can run together. `None` counts the live ones."""

    default_max_retries: float = option(kinds.RETRIES, default=3)
    default_backoff: Backoff | None = option(kinds.BACKOFF.or_none(), default=None)
    default_retry_jitter: float = option(kinds.RATIO, default=0)

    jobs: str | Sequence[str] | None = option(kinds.JOB_NAMES.optional(), default=None)
    """The job names that this instance takes, the preferred first. `*` stands for the rest."""
    stop_after_jobs: int | None = option(kinds.whole_number(1).or_none(), default=None)
    stop_after: Duration | None = option(kinds.duration(positive=True).or_none(), default=None)
    stop_above_memory_mb: int | None = option(kinds.whole_number(1).or_none(), default=None)
    stop_when_empty: bool = option(kinds.FLAG, default=False)
    restart_file: str | os.PathLike[str] | None = option(kinds.PATH.or_none(), default=None)
    """Touching this file stops the worker, so that its supervisor starts it anew."""
    health_port: int | None = option(kinds.PORT.or_none(), default=None)
    health_host: str = option(kinds.TEXT, default="127.0.0.1")

    api_url: str | None = option(API_URL.or_none(), default=None)
    """The scheduler's REST API. With it, the worker syncs its schedules and prevents repeats."""
    api_key: str | None = option(API_KEY.optional(), default=None)
    api_username: str | None = option(kinds.TEXT.optional(), default=None)
    api_password: str | None = option(kinds.SECRET.optional(), default=None)

    logger: logging.Logger = option(
        kinds.instance_of((logging.Logger, logging.LoggerAdapter), "a logging.Logger"),
        default_factory=default_logger,
    )
    job_log_level: str | int | None = option(kinds.LOG_LEVEL.or_none(), default="INFO")
    """The lowest `logging` level that reaches the dashboard. `None` sends none."""
    log_tracebacks: bool = option(kinds.FLAG, default=False)
    """Whether the console gets a failure's message and traceback, which may quote job data."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.isolation == "fork" and not hasattr(os, "fork"):
            raise ConfigurationError(
                "This system cannot fork. Set isolation to 'spawn' or 'thread'."
            )
        client_options_of(self)

    @classmethod
    def from_env(cls, **overrides: Any) -> Self:
        """Read the `MILVAION_*` variables. An argument beats a variable."""
        values = cls._with_variables(overrides)
        if "worker_id" not in values:
            raise ConfigurationError(
                "The worker has no id. Set MILVAION_WORKER_ID, or pass worker_id to from_env()."
            )
        if "kafka" not in values:
            values["kafka"] = KafkaOptions.from_env()
        return cls(**values)


def require_transport(worker: WorkerOptions) -> None:
    """Not checked on construction, since `try`, `dev` and tests use no broker."""
    if worker.transport == "kafka":
        require_extra("kafka", "confluent_kafka", "The Kafka transport")


def wait_heartbeat_interval_of(worker: WorkerOptions) -> float:
    """The default follows `job_heartbeat_interval`, which users lower for a stricter server."""
    usual = _JOB_HEARTBEATS_PER_WAIT_HEARTBEAT * kinds.seconds(worker.job_heartbeat_interval)
    return kinds.seconds(worker.wait_heartbeat_interval or min(usual, _LONGEST_SILENCE))


def client_options_of(worker: WorkerOptions) -> ClientOptions | None:
    if worker.api_url is None:
        return None
    return ClientOptions(
        api_url=worker.api_url,
        api_key=worker.api_key,
        api_username=worker.api_username,
        api_password=worker.api_password,
        worker_id=worker.worker_id,
    )
