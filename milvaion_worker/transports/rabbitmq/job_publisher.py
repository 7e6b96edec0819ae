"""Publishes a job's message to where it belongs now: its job queue, or its next hop."""

import time

from milvaion_worker.protocol.incoming import JobMessage, read_not_before
from milvaion_worker.transports.rabbitmq.delay_queues import DelayQueues, Route
from milvaion_worker.transports.rabbitmq.properties import Properties
from milvaion_worker.transports.rabbitmq.publisher import Publisher
from milvaion_worker.transports.rabbitmq.queue_keeper import QueueKeeper

_PAUSE_FOR_A_QUEUE_IN_TROUBLE = 5.0


class JobPublisher:
    def __init__(self, publisher: Publisher, queues: DelayQueues, keeper: QueueKeeper) -> None:
        self.wait_to_try_again = publisher.wait_to_try_again
        self._publisher = publisher
        self._queues = queues
        self._keeper = keeper

    @property
    def can_delay(self) -> bool:
        return self._keeper.is_available.is_set()

    async def try_once(
        self, queue: str, message: JobMessage, body: bytes, properties: Properties
    ) -> bool:
        """Without a confirm, the message may or may not have arrived."""
        not_before = read_not_before(properties.headers or {})
        if not (not_before and self.can_delay):
            return await self._try_route(Route(), queue, body, properties)
        route = self._queues.route(message, not_before)
        if await self._try_route(route, queue, body, properties):
            return True
        # Jobs that waited here for a queue that is down would hold up the hops of all others.
        later = self._queues.route(message, time.time() + _PAUSE_FOR_A_QUEUE_IN_TROUBLE)
        return not route.exchange and await self._try_route(later, queue, body, properties)

    async def _try_route(
        self, route: Route, queue: str, body: bytes, properties: Properties
    ) -> bool:
        properties.expiration = route.expiration
        is_confirmed = await self._publisher.try_once(route.exchange, queue, body, properties)
        if route.exchange and not is_confirmed:
            self._keeper.check_soon()
        return is_confirmed
