"""The address of Redis: one server, any node of a Redis Cluster, or the Sentinels of a master."""

import re
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import unquote, urlsplit

from milvaion_worker.options import kinds

SENTINEL_EXAMPLE = "redis+sentinel://:password@host:26379,host:26379/master"

_SENTINEL_PORT = 26379
_SENTINEL_SCHEMES = ("redis+sentinel://", "rediss+sentinel://")
_SENTINEL_URL = re.compile(
    r"(?P<scheme>\w+)\+sentinel://(?P<login>[^/?]*@)?(?P<hosts>[^/?@]+)"
    r"/(?P<name>[^/?@#\s]+)(?P<database>/[0-9]*)?(?P<query>\?.*)?",
    re.IGNORECASE,
)
_ONE_SERVER = kinds.url(
    "redis",
    "rediss",
    "unix",
    example="redis://:password@host:6379, or one with Sentinels and the name of their master, "
    f"such as {SENTINEL_EXAMPLE}",
)


@dataclass(frozen=True)
class SentinelUrl:
    sentinels: tuple[tuple[str, int], ...]
    master_name: str
    plain_url: str = field(repr=False)
    """The first host with the login, the database and the query, in a form that redis-py reads."""


def read_sentinel_url(url: str) -> SentinelUrl | None:
    """Return `None` for any other scheme. Raises `ValueError` if the URL is malformed."""
    if not url.lower().startswith(_SENTINEL_SCHEMES):
        return None
    if not (match := _SENTINEL_URL.fullmatch(url)):
        raise ValueError
    parts = match.groupdict(default="")
    plain_urls = [
        _ONE_SERVER.check(
            "{scheme}://{login}{host}{database}{query}".format(host=host.strip(), **parts)
        )
        for host in parts["hosts"].split(",")
    ]
    sentinels = tuple(
        (str(each.hostname), each.port or _SENTINEL_PORT) for each in map(urlsplit, plain_urls)
    )
    return SentinelUrl(sentinels, unquote(parts["name"]), plain_urls[0])


def _check(value: Any) -> str:
    kinds.require(isinstance(value, str) and value.isprintable())
    return str(value if read_sentinel_url(value) else _ONE_SERVER.check(value))


REDIS_URL = replace(_ONE_SERVER, check=_check)
