"""The exchanges and queues, declared exactly as the scheduler and the other SDKs do."""

from dataclasses import dataclass, field
from typing import Any

from aio_pika.abc import AbstractQueue
from aio_pika.exceptions import ChannelPreconditionFailed

from milvaion_worker.jobs.registration.app import App
from milvaion_worker.protocol import names
from milvaion_worker.protocol.outgoing import Stream
from milvaion_worker.transports.rabbitmq.client import Channel, Connection
from milvaion_worker.transports.rabbitmq.connection import open_channel
from milvaion_worker.transports.rabbitmq.refusals import existing_queue_type


@dataclass(frozen=True)
class Exchange:
    name: str
    type: str

    async def declare(self, channel: Channel, *, passive: bool = False, **arguments: Any) -> None:
        await channel.declare_exchange(
            self.name, self.type, durable=True, passive=passive, arguments=arguments
        )


@dataclass
class Queue:
    name: str
    arguments: dict[str, Any] = field(default_factory=dict)
    exchange: Exchange | None = None
    routing_keys: set[str] = field(default_factory=set)
    """The keys that bind the queue to `exchange`."""
    binding_headers: dict[str, Any] = field(default_factory=dict)

    @property
    def declared_type(self) -> str:
        return str(self.arguments.get("x-queue-type", "classic"))

    async def declare(
        self, channel: Channel, *, passive: bool = False, **arguments: Any
    ) -> AbstractQueue:
        return await channel.declare_queue(
            self.name, durable=True, passive=passive, arguments=self.arguments | arguments
        )

    async def bind(self, channel: Channel) -> None:
        if self.exchange:
            queue = await channel.get_queue(self.name, ensure=False)
            for key in self.routing_keys:
                await queue.bind(self.exchange.name, key, arguments=self.binding_headers)

    async def set_up(self, channel: Channel) -> None:
        if self.exchange:
            await self.exchange.declare(channel)
        await self.declare(channel)
        await self.bind(channel)

    async def count_ready(self, channel: Channel) -> int:
        return (await self.declare(channel, passive=True)).declaration_result.message_count or 0

    async def find_type(self, connection: Connection) -> str:
        """The type of a queue that exists. With none declared, it is the vhost's default."""
        if self.declared_type != "classic":
            return self.declared_type
        as_classic: dict[str, Any] = {"x-queue-type": "classic"}
        try:
            async with open_channel(connection) as channel:
                await self.declare(channel, **as_classic)
        except ChannelPreconditionFailed as refusal:
            return existing_queue_type(refusal) or "not classic"
        return "classic"


@dataclass
class JobQueue(Queue):
    """Several jobs can share a queue, as `SendEmail` and `SendEmailJob` do."""

    max_parallel: int = 0
    concurrency: int = 1
    rank: int | None = None
    """The lowest is preferred. `None` if this instance leaves the queue to others."""


_JOBS_EXCHANGE = Exchange("jobs.topic", "topic")
_DEAD_LETTER_EXCHANGE = Exchange("dlx_scheduled_jobs", "direct")
_DEAD_LETTER_KEY = "failed_jobs"
_DEAD_LETTER_QUEUE = "failed_jobs_queue"
_DEAD_LETTERING = {
    "x-dead-letter-exchange": _DEAD_LETTER_EXCHANGE.name,
    "x-dead-letter-routing-key": _DEAD_LETTER_KEY,
}

EXCHANGES = (_JOBS_EXCHANGE, _DEAD_LETTER_EXCHANGE)
ROUTES = {
    Stream.STATUS: ("", "job_status_updates_queue"),
    Stream.LOGS: ("", "worker_logs_queue"),
    Stream.HEARTBEAT: ("", "worker_heartbeat_queue"),
    Stream.REGISTRATION: ("", "worker_registration_queue"),
    Stream.DEAD_LETTER: (_DEAD_LETTER_EXCHANGE.name, _DEAD_LETTER_KEY),
}
"""The exchange and the routing key of each stream."""


def destination(exchange: str, key: str) -> str:
    """The name of the queue that a message of the worker's goes to."""
    return _DEAD_LETTER_QUEUE if exchange == _DEAD_LETTER_EXCHANGE.name else key


class Topology:
    def __init__(self, app: App) -> None:
        # Naming the classic type would clash with the scheduler where the vhost's default differs.
        typed = {"x-queue-type": "quorum"} if app.options.queue_type == "quorum" else {}
        self.scheduler_queues = [
            *(Queue(key, typed) for exchange, key in ROUTES.values() if not exchange),
            Queue(_DEAD_LETTER_QUEUE, typed, _DEAD_LETTER_EXCHANGE, {_DEAD_LETTER_KEY}),
        ]
        self.job_queues = _job_queues(app, _DEAD_LETTERING | typed)
        taken = (queue for queue in self.job_queues if queue.rank is not None)
        self.taken_queues = sorted(taken, key=lambda queue: queue.rank or 0)


def _job_queues(app: App, arguments: dict[str, Any]) -> list[JobQueue]:
    queues: dict[str, JobQueue] = {}
    for job in app.jobs.values():
        name = names.job_queue(job.routing_pattern)
        queue = queues.setdefault(name, JobQueue(name, arguments, _JOBS_EXCHANGE))
        queue.routing_keys.add(job.routing_pattern)
        together = queue.max_parallel + job.max_parallel
        queue.concurrency = max(queue.concurrency, job.concurrency)
        queue.max_parallel = min(together, app.options.max_parallel_jobs * queue.concurrency)
        ranks = {queue.rank, job.rank}
        queue.rank = min((rank for rank in ranks if rank is not None), default=None)
    return list(queues.values())
