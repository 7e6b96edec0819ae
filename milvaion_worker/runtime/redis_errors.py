"""Turns the errors by which redis-py reports an outage into those that `diagnose` knows."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from redis import exceptions


@asynccontextmanager
async def outages_as_os_errors() -> AsyncIterator[None]:
    try:
        yield
    except exceptions.TimeoutError as error:
        raise TimeoutError from error
    except exceptions.InvalidResponse as error:
        raise ConnectionError("it does not speak Redis; check the scheme and the port") from error
    except (exceptions.ConnectionError, exceptions.ResponseError) as error:
        raise ConnectionError(str(error)) from error
