"""Joins the two connections to RabbitMQ: one publishes, and one has a channel for each queue.

They are separate because RabbitMQ stops reading from a connection that publishes during a memory
alarm, and acks must still get through.
"""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import NoReturn

from milvaion_worker.jobs.registration.app import App
from milvaion_worker.options.rabbitmq_url import host_urls
from milvaion_worker.protocol.outgoing import Outgoing
from milvaion_worker.transports.hops import WITHOUT_DELAYS
from milvaion_worker.transports.interface import Logger, Receive, Stage
from milvaion_worker.transports.rabbitmq.client import Connection
from milvaion_worker.transports.rabbitmq.consumer import Consumer
from milvaion_worker.transports.rabbitmq.delay_queues import DelayQueues
from milvaion_worker.transports.rabbitmq.delivery import RabbitMQDelivery
from milvaion_worker.transports.rabbitmq.hop_consumer import HopConsumer
from milvaion_worker.transports.rabbitmq.hosts import Hosts
from milvaion_worker.transports.rabbitmq.job_publisher import JobPublisher
from milvaion_worker.transports.rabbitmq.publisher import Publisher
from milvaion_worker.transports.rabbitmq.queue_keeper import QueueKeeper, wait_for_answers
from milvaion_worker.transports.rabbitmq.topology import Topology
from milvaion_worker.transports.tasks import run_until_one_fails

_TIME_TO_FLUSH = 1.0


class RabbitMQTransport:
    is_scheduler_remote = True
    max_message_bytes = 16 * 2**20

    def __init__(self, app: App, logger: Logger) -> None:
        topology = Topology(app)
        self._hosts = Hosts(host_urls(app.options.rabbitmq_url), logger)
        self.connection = self._hosts.monitor
        self._keepers: dict[str, QueueKeeper] = {}
        self._publisher = Publisher(self._hosts, self._keepers)
        delay_queues = DelayQueues(app.options)
        self._delay_keeper = QueueKeeper(
            delay_queues.all,
            logger,
            lambda channel: self._hops.subscribe(channel),
            WITHOUT_DELAYS,
        )
        self._delay_keeper.monitor.refusal_is_fatal = False
        self._job_publisher = JobPublisher(
            self._publisher, delay_queues, self._delay_keeper, logger
        )
        self._hops: HopConsumer = HopConsumer(delay_queues, self._job_publisher)
        self._consumer = Consumer(topology.taken_queues, self._job_publisher, logger)
        self._scheduler_keepers = [QueueKeeper(q, logger) for q in topology.scheduler_queues]
        self._job_keepers = [
            *(
                QueueKeeper(queue, logger, partial(self._consumer.subscribe, queue))
                for queue in topology.taken_queues
            ),
            *(QueueKeeper(queue, logger) for queue in topology.job_queues if queue.rank is None),
        ]
        for keeper in (*self._scheduler_keepers, *self._job_keepers):
            self._keepers[keeper.queue.name] = keeper

    @property
    def holds_retries(self) -> bool:
        """Other SDKs may share the job queue, and they run a retry the moment it is there."""
        return not self._job_publisher.can_delay

    async def serve(self) -> None:
        await self.connection.maintain(self._publisher.session, self._queues_session)

    def start_receiving(self, receive: Receive, on_acks_in_doubt: Callable[[], None]) -> None:
        for keeper in self._keepers.values():
            keeper.monitor.refusal_is_fatal = False
        self._consumer.start(receive, on_acks_in_doubt)
        self._hops.start(receive)

    def note_stage(self, delivery: RabbitMQDelivery, stage: Stage) -> None:
        delivery.stage = stage
        delivery.on_change(delivery)

    def request_turn(self, delivery: RabbitMQDelivery) -> None:
        """The slots alone decide the order."""

    async def stop_receiving(self) -> None:
        await asyncio.gather(self._consumer.stop(), self._hops.stop())

    def suspend(self) -> None:
        self._consumer.set_suspended(True)

    def resume(self) -> None:
        self._consumer.set_suspended(False)

    def why_not_receiving(self) -> str:
        return next(filter(None, (keeper.problem for keeper in self._keepers.values())), "")

    async def is_empty(self) -> bool:
        uses_delay_queues = self._delay_keeper.monitor.came_up.is_set()
        if uses_delay_queues and await self._hops.count() != 0:
            return False
        return await self._consumer.is_empty()

    async def count_delayed(self) -> int | None:
        return await self._hops.count()

    def send(self, message: Outgoing) -> asyncio.Future[bool]:
        return self._publisher.send(message)

    async def close(self) -> None:
        channels = filter(None, [*self._consumer.channels, self._hops.channel])
        if flushes := [channel.flush() for channel in channels]:
            await asyncio.wait(flushes, timeout=_TIME_TO_FLUSH)

    async def _queues_session(self, on_connected: Callable[[], None]) -> None:
        async with self._hosts.connect() as connection:
            await run_until_one_fails(
                connection.raise_when_closed(),
                *(keeper.serve(connection) for keeper in self._scheduler_keepers),
                self._serve_job_queues(connection, on_connected),
            )

    async def _serve_job_queues(
        self, connection: Connection, on_connected: Callable[[], None]
    ) -> NoReturn:
        if self.connection.refusal_is_fatal:
            # A wrong queue_type must show before it has created a job queue of that type.
            await wait_for_answers(self._scheduler_keepers)
        await run_until_one_fails(
            *(keeper.serve(connection) for keeper in self._job_keepers),
            self._consumer.keep_regulating(),
            self._serve_delay_queues(connection, on_connected),
        )

    async def _serve_delay_queues(
        self, connection: Connection, on_connected: Callable[[], None]
    ) -> NoReturn:
        # Last, so that under a limit on the number of queues, the job queues are those that exist.
        await wait_for_answers(self._job_keepers)
        await run_until_one_fails(
            self._delay_keeper.serve(connection), self._announce(on_connected)
        )

    async def _announce(self, on_connected: Callable[[], None]) -> None:
        await wait_for_answers([self._delay_keeper])
        self._publisher.may_register.set()
        try:
            on_connected()
            await asyncio.Future()
        finally:
            self._publisher.may_register.clear()
