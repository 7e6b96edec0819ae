"""A client of Redis whose outages are errors that `diagnose` knows."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from redis import exceptions
from redis.asyncio import Redis


@asynccontextmanager
async def open_client(url: str, **settings: Any) -> AsyncIterator[Redis]:
    try:
        async with _make_client(url, settings) as client:
            yield client
    except exceptions.TimeoutError as error:
        raise TimeoutError from error
    except exceptions.InvalidResponse as error:
        raise ConnectionError("it does not speak Redis; check the scheme and the port") from error
    except (exceptions.ConnectionError, exceptions.ResponseError) as error:
        raise ConnectionError(str(error)) from error


def _make_client(url: str, settings: dict[str, Any]) -> Redis:
    try:
        client = Redis.from_url(url, protocol=2, **settings)
        client.connection_pool.make_connection()  # type: ignore[no-untyped-call]
    except (TypeError, ValueError, exceptions.RedisError):  # It may quote part of a password.
        raise ConnectionError("redis-py refuses a name or a value in the URL's query") from None
    return client
