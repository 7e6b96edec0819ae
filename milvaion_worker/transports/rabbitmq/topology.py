"""The exchanges and queues, declared exactly as the scheduler and the other SDKs do."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import aiormq
from pamqp.commands import Exchange

from milvaion_worker.jobs.registration.app import App
from milvaion_worker.protocol import names
from milvaion_worker.protocol.outgoing import Stream
from milvaion_worker.transports.rabbitmq.connection import ANSWER_TIMEOUT
from milvaion_worker.transports.rabbitmq.frames import BindQueue, DeclareQueue
from milvaion_worker.transports.rabbitmq.refusals import explain_mismatch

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

Declaration = Exchange.Declare | DeclareQueue | BindQueue


@dataclass
class JobQueue:
    """Several jobs can share a queue, as `SendEmail` and `SendEmailJob` do."""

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
        taken = (queue for queue in queues.values() if queue.rank is not None)
        self.taken_queues = sorted(taken, key=lambda queue: queue.rank or 0)
        self.declarations = [*self._shared_declarations(), *self._job_declarations(queues.values())]

    async def declare(self, channel: aiormq.Channel) -> None:
        try:
            for declaration in self.declarations:
                await channel.rpc(declaration, timeout=ANSWER_TIMEOUT)
        except aiormq.ChannelPreconditionFailed as refusal:
            raise explain_mismatch(refusal, self._queue_type) from None

    def _shared_declarations(self) -> Iterator[Declaration]:
        for name, kind in ((_JOBS_EXCHANGE, "topic"), (_DEAD_LETTER_EXCHANGE, "direct")):
            yield Exchange.Declare(exchange=name, exchange_type=kind, durable=True)
        for exchange, key in ROUTES.values():
            yield self._queue_declaration(_DEAD_LETTER_QUEUE if exchange else key, {})
        yield BindQueue(
            queue=_DEAD_LETTER_QUEUE, exchange=_DEAD_LETTER_EXCHANGE, routing_key=_DEAD_LETTER_KEY
        )

    def _job_declarations(self, queues: Iterable[JobQueue]) -> Iterator[Declaration]:
        dead_lettering = {
            "x-dead-letter-exchange": _DEAD_LETTER_EXCHANGE,
            "x-dead-letter-routing-key": _DEAD_LETTER_KEY,
        }
        for queue in queues:
            yield self._queue_declaration(queue.name, dead_lettering)
            for pattern in queue.patterns:
                yield BindQueue(queue=queue.name, exchange=_JOBS_EXCHANGE, routing_key=pattern)

    def _queue_declaration(self, name: str, arguments: dict[str, Any]) -> DeclareQueue:
        # Naming the classic type would clash with the scheduler where the vhost's default differs.
        if self._queue_type == "quorum":
            arguments = arguments | {"x-queue-type": "quorum"}
        return DeclareQueue(queue=name, durable=True, arguments=arguments)
