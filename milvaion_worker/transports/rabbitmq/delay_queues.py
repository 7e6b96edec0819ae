"""The queues in which jobs wait, and the way that a waiting job takes through them.

    exchange and queue "<n>s"  --after n s-->  queue of ended hops  --unread for long-->  job queue

A message keeps the name of its job queue as its routing key throughout. An instance takes it from
the queue of ended hops, and publishes it for its next hop or to its job queue. Where only workers
that know no hops are left, the broker moves it to the job queue before it is late.
"""

import math
import time
from dataclasses import dataclass, field
from typing import NamedTuple

from milvaion_worker.options import WorkerOptions
from milvaion_worker.protocol.incoming import JobMessage
from milvaion_worker.transports.hops import HOPS, allowed_hops
from milvaion_worker.transports.rabbitmq.client import Channel
from milvaion_worker.transports.rabbitmq.topology import Exchange, Queue

_SHORTEST_LONG_HOP = 100
_UNREAD_SECONDS = {"short": 1, "long": 20}
"""How long an ended hop waits for an instance. Long hops can end by the thousand at once."""
_LATENESS_ALLOWED = 1
_SHORTEST_WAIT = 0.005


class Route(NamedTuple):
    exchange: str = ""
    """The default exchange leads straight to the job queue."""
    expiration: str | None = None
    """Milliseconds, for a hop that ends before its queue's time."""


@dataclass
class QueueGroup(Queue):
    """A queue that is of no use without some others."""

    others: list[Queue] = field(default_factory=list)

    async def set_up(self, channel: Channel) -> None:
        await super().set_up(channel)
        for queue in self.others:
            await queue.set_up(channel)


class DelayQueues:
    def __init__(self, options: WorkerOptions) -> None:
        self._options = options
        self.prefix = f"milvaion_delay.{options.worker_id.lower()}."
        ended = {
            kind: _expiring_queue(f"{self.prefix}{kind}_hops_ended", seconds, to_exchange="")
            for kind, seconds in _UNREAD_SECONDS.items()
        }
        self.of_hop = {
            hop: _expiring_queue(f"{self.prefix}{hop}s", hop, ended[_kind_of(hop)].name)
            for hop in HOPS
        }
        self.of_ended_hops = list(ended.values())
        self.all = [*self.of_hop.values(), *self.of_ended_hops]
        """In the order in which a message passes them."""
        last, *others = reversed(self.all)
        self.group = QueueGroup(**vars(last), others=others)

    def route(self, message: JobMessage, not_before: float) -> Route:
        time_left = not_before - time.time()
        if time_left < _SHORTEST_WAIT:
            return Route()
        for hop in allowed_hops(message, self._options):
            if hop + _UNREAD_SECONDS[_kind_of(hop)] - _LATENESS_ALLOWED <= time_left:
                return Route(self.of_hop[hop].name)
        # Only the first message of a queue can expire, which delays this one by less than 1 s.
        return Route(self.of_hop[HOPS[0]].name, str(math.ceil(1000 * time_left)))


def _kind_of(hop: int) -> str:
    return "long" if hop >= _SHORTEST_LONG_HOP else "short"


def _expiring_queue(name: str, seconds: int, to_exchange: str) -> Queue:
    """It is a quorum queue whatever `queue_type` says.

    A classic queue loses the messages that expire while the broker stops or their target is down.
    """
    arguments = {
        "x-queue-type": "quorum",
        "x-message-ttl": 1000 * seconds,
        "x-dead-letter-exchange": to_exchange,
        "x-dead-letter-strategy": "at-least-once",
        "x-overflow": "reject-publish",  # Without it, RabbitMQ ignores the strategy.
    }
    return Queue(name, arguments, Exchange(name, "fanout"), {""})
