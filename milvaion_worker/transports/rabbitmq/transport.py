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
from milvaion_worker.transports.interface import Logger, Receive, Stage
from milvaion_worker.transports.rabbitmq.client import Connection
from milvaion_worker.transports.rabbitmq.connection import run_until_one_fails
from milvaion_worker.transports.rabbitmq.consumer import Consumer
from milvaion_worker.transports.rabbitmq.delivery import RabbitMQDelivery
from milvaion_worker.transports.rabbitmq.hosts import Hosts
from milvaion_worker.transports.rabbitmq.publisher import Publisher
from milvaion_worker.transports.rabbitmq.queue_keeper import QueueKeeper, wait_for_answers
from milvaion_worker.transports.rabbitmq.topology import Topology


class RabbitMQTransport:
    max_message_bytes = 16 * 2**20
    # Other SDKs may share the queue, and they would run a retry the moment it is published.
    holds_retries = True

    def __init__(self, app: App, logger: Logger) -> None:
        topology = Topology(app)
        self._hosts = Hosts(host_urls(app.options.rabbitmq_url), logger)
        self.connection = self._hosts.monitor
        self._keepers: dict[str, QueueKeeper] = {}
        self._publisher = Publisher(self._hosts, self._keepers)
        self._consumer = Consumer(topology.taken_queues, self._publisher, logger)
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

    async def serve(self) -> None:
        await self.connection.maintain(self._publisher.session, self._queues_session)

    def start_receiving(self, receive: Receive, on_acks_in_doubt: Callable[[], None]) -> None:
        for keeper in self._keepers.values():
            keeper.monitor.refusal_is_fatal = False
        self._consumer.start(receive, on_acks_in_doubt)

    def note_stage(self, delivery: RabbitMQDelivery, stage: Stage) -> None:
        delivery.stage = stage
        delivery.on_change(delivery)

    def request_turn(self, delivery: RabbitMQDelivery) -> None:
        """The slots alone decide the order."""

    async def stop_receiving(self) -> None:
        await self._consumer.stop()

    def suspend(self) -> None:
        self._consumer.set_suspended(True)

    def resume(self) -> None:
        self._consumer.set_suspended(False)

    def why_not_receiving(self) -> str:
        return next(filter(None, (keeper.problem for keeper in self._keepers.values())), "")

    async def is_empty(self) -> bool:
        return await self._consumer.is_empty()

    async def count_delayed(self) -> int | None:
        return None

    def send(self, message: Outgoing) -> asyncio.Future[bool]:
        return self._publisher.send(message)

    async def close(self) -> None:
        await self._consumer.flush()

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
            self._announce(on_connected),
        )

    async def _announce(self, on_connected: Callable[[], None]) -> None:
        await wait_for_answers(self._job_keepers)
        self._publisher.may_register.set()
        try:
            on_connected()
            await asyncio.Future()
        finally:
            self._publisher.may_register.clear()
