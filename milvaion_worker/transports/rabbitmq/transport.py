"""Joins the two connections to RabbitMQ.

They are separate because RabbitMQ stops reading from a connection that publishes during a memory
alarm, and acks must still get through.
"""

import asyncio
from collections.abc import Callable

from milvaion_worker.jobs.registration.app import App
from milvaion_worker.options.kinds import without_login
from milvaion_worker.protocol.outgoing import Outgoing
from milvaion_worker.transports.connection_monitor import ConnectionMonitor
from milvaion_worker.transports.interface import Logger, Receive, Stage
from milvaion_worker.transports.rabbitmq.consumer import Consumer
from milvaion_worker.transports.rabbitmq.delivery import RabbitMQDelivery
from milvaion_worker.transports.rabbitmq.publisher import Publisher
from milvaion_worker.transports.rabbitmq.topology import Topology


class RabbitMQTransport:
    max_message_bytes = 16 * 2**20
    # Other SDKs may share the queue, and they would run a retry the moment it is published.
    holds_retries = True

    def __init__(self, app: App, logger: Logger) -> None:
        url = app.options.rabbitmq_url
        topology = Topology(app)
        self.connection = ConnectionMonitor("RabbitMQ", without_login(url))
        self._publisher = Publisher(url, topology)
        self._consumer = Consumer(url, topology, self._publisher, logger)

    async def serve(self) -> None:
        await self.connection.maintain(self._publisher.session, self._consumer.session)

    def start_receiving(self, receive: Receive, on_acks_in_doubt: Callable[[], None]) -> None:
        self._consumer.start(receive)  # An ack can be lost only together with its connection.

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
        return ""

    async def is_empty(self) -> bool:
        return await self._consumer.is_empty()

    async def count_delayed(self) -> int | None:
        return None

    def send(self, message: Outgoing) -> asyncio.Future[bool]:
        return self._publisher.send(message)

    async def close(self) -> None:
        await self._consumer.flush()
