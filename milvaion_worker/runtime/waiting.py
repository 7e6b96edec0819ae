"""Ways to put an end to a wait."""

import asyncio
from collections.abc import Awaitable, Coroutine
from contextlib import suppress
from typing import Any


async def within(timeout: float, work: Awaitable[object]) -> None:
    with suppress(TimeoutError):
        # Before Python 3.12, wait_for loses a cancellation that comes just as the work ends.
        async with asyncio.timeout(timeout):
            await work


async def run_until(end: asyncio.Future[None], work: Coroutine[Any, Any, None]) -> bool:
    """Do the work until `end` is done, and say whether it was finished."""
    if end.done():
        work.close()
        return False
    working = asyncio.create_task(work)
    try:
        await asyncio.wait((working, end), return_when=asyncio.FIRST_COMPLETED)
    finally:
        is_finished = not working.cancel()
    if is_finished:
        working.result()
    return is_finished


def resolve(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)
