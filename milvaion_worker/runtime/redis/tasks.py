"""Runs the tasks that share a connection, so that none outlives it."""

import asyncio
from collections.abc import Collection, Coroutine
from typing import Any


async def race(*works: Coroutine[Any, Any, Any]) -> Any:
    """End as the first of them does, once the others have stopped."""
    tasks = [asyncio.create_task(work) for work in works]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        await stop(tasks)
    return next(task for task in tasks if task in done).result()


async def stop(tasks: Collection[asyncio.Task[Any]]) -> None:
    """Cancel the tasks, wait for them, and drop their errors."""
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
