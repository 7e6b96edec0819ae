"""The queues in which jobs wait, and the way that a waiting job takes through them.

    queue "<n>s"  --after n s-->  queue "ended_<m>s"  --if unread for m s-->  job queue

An instance takes the message from the queue of ended hops, and publishes it for its next hop or to
its job queue. Where only workers that know no hops are left, the broker moves it to the job queue
before it is late. For that, the message keeps its job queue's name as its routing key throughout.
"""

import math
import time
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from aio_pika.abc import AbstractQueue

from milvaion_worker.options import WorkerOptions
from milvaion_worker.protocol.incoming import JobMessage
from milvaion_worker.transports.hops import HOPS, allowed_hops
from milvaion_worker.transports.rabbitmq.client import Channel
from milvaion_worker.transports.rabbitmq.topology import Exchange, Queue

JOB_QUEUE_HEADER = "x-job-queue"
UNREAD_HEADER = "unread-seconds"
"""Selects the queue of ended hops. A headers exchange would ignore a name that began with x-."""

_UNREAD_SECONDS = (300, 20, 1)
"""A hop takes the longest that its due time allows, since a job in a backlog gets no heartbeat."""
_LATENESS_ALLOWED = 1
_SHORTEST_WAIT = 0.005


class Hop(NamedTuple):
    exchange: str
    unread_seconds: int
    expiration: str | None = None
    """Milliseconds, for a hop that ends before its queue's time."""


@dataclass
class QueueGroup(Queue):
    """Queues that are of use only together, and so share a channel and a warning."""

    members: list[Queue] = field(default_factory=list)

    async def declare(
        self, channel: Channel, *, passive: bool = False, **arguments: Any
    ) -> AbstractQueue:
        for queue in self.members:
            declared = await queue.declare(channel, passive=passive, **arguments)
        return declared

    async def set_up(self, channel: Channel) -> None:
        for queue in reversed(self.members):
            await queue.set_up(channel)


class DelayQueues:
    def __init__(self, options: WorkerOptions) -> None:
        self._options = options
        prefix = f"milvaion_delay.{options.worker_id.lower()}."
        ended = Exchange(f"{prefix}ended", "headers")
        names = {hop: f"{prefix}{hop}s" for hop in HOPS}
        self.of_hop = {
            hop: Queue(name, _expiry(hop, ended.name), Exchange(name, "fanout"), {""})
            for hop, name in names.items()
        }
        self.of_ended_hops = [
            Queue(f"{ended.name}_{n}s", _expiry(n, ""), ended, {""}, {UNREAD_HEADER: str(n)})
            for n in _UNREAD_SECONDS
        ]
        # In the order in which a message passes them.
        self.all = QueueGroup(f"{prefix}*", members=[*self.of_hop.values(), *self.of_ended_hops])

    def next_hop(self, message: JobMessage, not_before: float) -> Hop | None:
        """`None` if the job is due."""
        time_left = not_before - time.time()
        if time_left < _SHORTEST_WAIT:
            return None
        for hop in allowed_hops(message, self._options):
            if hop <= time_left:
                fitting = (n for n in _UNREAD_SECONDS if hop + n <= time_left + _LATENESS_ALLOWED)
                return Hop(self.of_hop[hop].name, next(fitting, min(_UNREAD_SECONDS)))
        # Only the first message of a queue can expire, which delays this one by less than 1 s.
        expiration = str(math.ceil(1000 * time_left))
        return Hop(self.of_hop[HOPS[0]].name, min(_UNREAD_SECONDS), expiration)


def _expiry(seconds: int, to_exchange: str) -> dict[str, Any]:
    """The arguments of a quorum queue, whatever `queue_type` says.

    A classic queue loses the messages that expire while the broker stops or their target is down.
    """
    return {
        "x-queue-type": "quorum",
        "x-message-ttl": 1000 * seconds,
        "x-dead-letter-exchange": to_exchange,
        "x-dead-letter-strategy": "at-least-once",
        "x-overflow": "reject-publish",  # Without it, RabbitMQ ignores the strategy.
    }
