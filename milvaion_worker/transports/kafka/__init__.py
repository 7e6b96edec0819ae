"""The Kafka transport. Only the worker process imports it, after the template has forked."""

from milvaion_worker.transports.kafka.transport import KafkaTransport

__all__ = ["KafkaTransport"]
