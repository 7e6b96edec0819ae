"""The exchanges and queues, declared exactly as the scheduler and the other SDKs do."""

import re
from dataclasses import dataclass, field
from typing import Any

import aiormq
import pamqp.constants
from aiormq.abc import AbstractChannel

from milvaion_worker.errors import ConfigurationError
from milvaion_worker.jobs.app import App
from milvaion_worker.protocol import names
from milvaion_worker.protocol.outgoing import Stream
from milvaion_worker.transports.rabbitmq.connection import ANSWER_TIMEOUT

_JOBS_EXCHANGE = "jobs.topic"
_DEAD_LETTER_EXCHANGE = "dlx_scheduled_jobs"
_DEAD_LETTER_KEY = "failed_jobs"
_DEAD_LETTER_QUEUE = "failed_jobs_queue"

ROUTES = {
    Stream.STATUS: ("", "job_status_updates_queue"),
    Stream.LOGS: ("", "worker_logs_queue"),
    Stream.HEARTBEAT: ("", "worker_heartbeat_queue"),
    Stream.REGISTRATION: ("", "worker_registration_queue"),
    Stream.DEAD_LETTER: (_DEAD_LETTER_EXCHANGE, _DEAD_LETTER_KEY),
}
"""The exchange and the routing key."""

# A queue is named after its job. RabbitMQ takes any UTF-8 there, and pamqp only some of ASCII.
pamqp.constants.DOMAIN_REGEX["queue-name"] = re.compile(".*")


@dataclass
class JobQueue:
    """`SendEmail` and `SendEmailJob` share one."""

    name: str
    patterns: set[str] = field(default_factory=set)
    max_parallel: int = 0
    rank: int | None = None
    """The lowest is preferred. `None` if this instance leaves the queue to others."""


class Topology:
    def __init__(self, app: App) -> None:
        self._queue_type = app.options.queue_type
        queues: dict[str, JobQueue] = {}
        for job in app.jobs.values():
            name = names.job_queue(job.routing_pattern)
            queue = queues.setdefault(name, JobQueue(name))
            queue.patterns.add(job.routing_pattern)
            together = queue.max_parallel + job.max_parallel
            queue.max_parallel = min(together, app.options.max_parallel_jobs)
            ranks = {queue.rank, job.rank}
            queue.rank = min((rank for rank in ranks if rank is not None), default=None)
        self._job_queues = list(queues.values())
        taken = (queue for queue in self._job_queues if queue.rank is not None)
        self.taken_queues = sorted(taken, key=lambda queue: queue.rank or 0)

    async def declare(self, channel: AbstractChannel) -> None:
        try:
            await self._declare_shared(channel)
            for queue in self._job_queues:
                await self._declare_job_queue(channel, queue)
        except aiormq.ChannelPreconditionFailed as error:
            raise ConfigurationError(self._explain_mismatch(str(error))) from None
        except aiormq.ChannelAccessRefused as error:
            raise ConfigurationError(
                f"RabbitMQ refused a declaration ({error}). Give the user in rabbitmq_url the "
                "configure, write and read permissions on its vhost."
            ) from None

    async def _declare_shared(self, channel: AbstractChannel) -> None:
        for name, kind in ((_JOBS_EXCHANGE, "topic"), (_DEAD_LETTER_EXCHANGE, "direct")):
            await channel.exchange_declare(
                name, exchange_type=kind, durable=True, timeout=ANSWER_TIMEOUT
            )
        for exchange, key in ROUTES.values():
            await self._declare_queue(channel, _DEAD_LETTER_QUEUE if exchange else key, {})
        await channel.queue_bind(
            _DEAD_LETTER_QUEUE, _DEAD_LETTER_EXCHANGE, _DEAD_LETTER_KEY, timeout=ANSWER_TIMEOUT
        )

    async def _declare_job_queue(self, channel: AbstractChannel, queue: JobQueue) -> None:
        dead_lettering = {
            "x-dead-letter-exchange": _DEAD_LETTER_EXCHANGE,
            "x-dead-letter-routing-key": _DEAD_LETTER_KEY,
        }
        await self._declare_queue(channel, queue.name, dead_lettering)
        for pattern in queue.patterns:
            await channel.queue_bind(queue.name, _JOBS_EXCHANGE, pattern, timeout=ANSWER_TIMEOUT)

    async def _declare_queue(
        self, channel: AbstractChannel, name: str, arguments: dict[str, Any]
    ) -> None:
        if self._queue_type == "quorum":
            arguments = arguments | {"x-queue-type": "quorum"}
        await channel.queue_declare(name, durable=True, arguments=arguments, timeout=ANSWER_TIMEOUT)

    def _explain_mismatch(self, refusal: str) -> str:
        if "x-queue-type" not in refusal:
            return (
                f"A queue or exchange has other settings than Milvaion's ({refusal}). "
                "Delete it once it is empty, or set those settings by a policy."
            )
        other = "classic" if self._queue_type == "quorum" else "quorum"
        return (
            f"queue_type is {self._queue_type!r}, but RabbitMQ has {other} queues ({refusal}). "
            f"Set queue_type (MILVAION_RABBITMQ_QUEUE_TYPE) to {other!r}. It must agree with the "
            "scheduler's MilvaionConfig:RabbitMQ:QueueType."
        )
