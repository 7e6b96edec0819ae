"""Publishes a job's message to where it belongs now: its job queue, or its next hop."""

import copy
import time

from milvaion_worker.protocol.incoming import JobMessage, read_not_before
from milvaion_worker.transports.hops import WITHOUT_DELAYS
from milvaion_worker.transports.interface import Logger
from milvaion_worker.transports.rabbitmq.delay_queues import (
    JOB_QUEUE_HEADER,
    UNREAD_HEADER,
    DelayQueues,
    Hop,
)
from milvaion_worker.transports.rabbitmq.properties import Properties
from milvaion_worker.transports.rabbitmq.publisher import Publisher
from milvaion_worker.transports.rabbitmq.queue_keeper import QueueKeeper

_PAUSE_FOR_UNAVAILABLE_QUEUE = 5.0


class JobPublisher:
    def __init__(
        self, publisher: Publisher, queues: DelayQueues, keeper: QueueKeeper, logger: Logger
    ) -> None:
        self.wait_to_try_again = publisher.wait_to_try_again
        self._publisher = publisher
        self._queues = queues
        self._keeper = keeper
        self._logger = logger
        self._is_rerouted = False
        self._refusing_queues: set[str] = set()

    @property
    def can_delay(self) -> bool:
        return self._keeper.is_available.is_set() and not self._is_rerouted

    def note_changed_routing_key(self) -> None:
        """An ended hop that no instance takes in time would then miss its job queue."""
        if not self._is_rerouted:
            self._is_rerouted = True
            self._logger.error(
                "A RabbitMQ policy gives the queues %s a dead-letter-routing-key. Exclude them "
                "from it. Until then and a restart, %s.",
                self._queues.all.name,
                WITHOUT_DELAYS,
            )

    async def try_once(
        self, queue: str, message: JobMessage, body: bytes, properties: Properties
    ) -> bool:
        """Without a confirm, the message may or may not have arrived."""
        not_before = read_not_before(properties.headers or {}) if self.can_delay else None
        if not_before and (hop := self._queues.next_hop(message, not_before)):
            return await self._try_hop(hop, queue, body, properties)
        if await self._publisher.try_once("", queue, body, properties):
            self._refusing_queues.discard(queue)
            return True
        # Jobs that waited here for a queue that is down would hold up the hops of all others.
        pause = self._queues.next_hop(message, time.time() + _PAUSE_FOR_UNAVAILABLE_QUEUE)
        if not_before and pause and await self._try_hop(pause, queue, body, properties):
            self._warn_of_refusing_queue(queue)
            return True
        return False

    async def _try_hop(self, hop: Hop, queue: str, body: bytes, properties: Properties) -> bool:
        properties = copy.copy(properties)
        properties.expiration = hop.expiration
        own = {JOB_QUEUE_HEADER: queue, UNREAD_HEADER: str(hop.unread_seconds)}
        properties.headers = {**(properties.headers or {}), **own}
        is_confirmed = await self._publisher.try_once(hop.exchange, queue, body, properties)
        if not is_confirmed:
            self._keeper.check_soon()
        return is_confirmed

    def _warn_of_refusing_queue(self, queue: str) -> None:
        if queue not in self._refusing_queues:
            self._refusing_queues.add(queue)
            text = "RabbitMQ's queue %s is missing, down or full. Its due jobs go on waiting."
            self._logger.warning(text, queue)
