"""Keeps a task going whose error must not end the worker."""

import asyncio
from collections.abc import Awaitable, Callable

from milvaion_worker.transports.interface import Logger
from milvaion_worker.transports.problems import diagnose

_FIRST_PAUSE = 0.1
_LONGEST_PAUSE = 5.0


async def restart_on_error(
    purpose: str, work: Callable[[], Awaitable[object]], logger: Logger
) -> None:
    """`purpose` completes "The task that ...". An error that repeats is logged once."""
    pause, logged = _FIRST_PAUSE, None
    while True:
        try:
            await work()
            return
        except Exception as error:
            if (problem := diagnose(error)) != logged:
                logged = problem
                logger.error("The task that %s failed, and starts again", purpose, exc_info=error)
        await asyncio.sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE)
