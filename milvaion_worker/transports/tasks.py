"""Runs the tasks that share a connection, so that none outlives it."""

import asyncio
from collections.abc import Collection, Coroutine
from typing import Any, NoReturn


async def race(*coroutines: Coroutine[Any, Any, Any]) -> Any:
    """Return or raise as the first one to end does, once the others have been stopped.

    Of several that end together, the earliest argument counts.
    """
    tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        await cancel_and_wait(tasks)
    return next(task for task in tasks if task in done).result()


async def run_until_one_fails(*services: Coroutine[Any, Any, object]) -> NoReturn:
    """A `race` of coroutines that must never return."""
    await race(*services)
    raise AssertionError("a service has returned")


async def cancel_and_wait(tasks: Collection[asyncio.Task[Any]]) -> None:
    """The tasks' errors are dropped."""
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
