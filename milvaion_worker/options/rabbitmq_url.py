"""The addresses of RabbitMQ."""

import re
from collections.abc import Sequence
from typing import Any

from milvaion_worker.options import kinds

_SEPARATOR = re.compile(r"\s*,[\s,]*(?=\w+://|\Z)")
"""Only a comma before a scheme or at the end: a password can hold a raw comma, but no raw slash."""


def _parse_as_aiormq(address: str) -> None:
    """aiormq's yarl is stricter than urllib about these characters, but is slow to import."""
    if re.search(r"[\[\]\\]|[^ -~]", address):
        from yarl import URL

        URL(address)


_ONE_URL = kinds.url(
    "amqp",
    "amqps",
    example=(
        "amqp://user:password@host:5672/vhost, or for a cluster one whole URL for each host, "
        "separated by commas, such as amqp://user:password@one/vhost,amqp://user:password@two/vhost"
    ),
    parse_as_client=_parse_as_aiormq,
)


def host_urls(rabbitmq_url: str | Sequence[str]) -> tuple[str, ...]:
    """The URL of each host, from the value of the option once it is checked."""
    return (rabbitmq_url,) if isinstance(rabbitmq_url, str) else tuple(rabbitmq_url)


def _check(value: Any) -> str | tuple[str, ...]:
    kinds.require(isinstance(value, str | list | tuple))
    pieces = (piece.strip(" ") for text in host_urls(value) for piece in _SEPARATOR.split(text))
    urls = tuple(dict.fromkeys(_ONE_URL.check(piece) for piece in pieces if piece))
    kinds.require(urls)
    return urls[0] if len(urls) == 1 else urls


def _mask(value: str | Sequence[str]) -> str:
    return ",".join(map(kinds.without_login, host_urls(value)))


RABBITMQ_URL = kinds.Kind(_ONE_URL.expected, _check, mask=_mask)
