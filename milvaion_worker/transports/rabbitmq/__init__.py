"""The RabbitMQ transport."""

from milvaion_worker.transports.rabbitmq.transport import RabbitMQTransport

__all__ = ["RabbitMQTransport"]
