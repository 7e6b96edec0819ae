"""The addresses of RabbitMQ."""

import re

from milvaion_worker.options import kinds


def _parse_as_aiormq(address: str) -> None:
    """aiormq's yarl is stricter than urllib about these characters, but is slow to import."""
    if re.search(r"[\[\]\\]|[^ -~]", address):
        from yarl import URL

        URL(address)


RABBITMQ_URL = kinds.url(
    "amqp",
    "amqps",
    example="amqp://user:password@host:5672/vhost",
    parse_as_client=_parse_as_aiormq,
)
