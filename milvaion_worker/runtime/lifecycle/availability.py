"""What an instance does while it cannot start jobs, as when the system refuses to fork."""

import asyncio
from typing import NoReturn

from milvaion_worker.runtime.context import WorkerContext

_INTERVAL = 0.5


async def watch_availability(context: WorkerContext) -> NoReturn:
    """Polls, rather than reacting to each failure, so that a worker near a limit floods no log."""
    while True:
        while not (problem := context.executor.why_unavailable()):
            await asyncio.sleep(_INTERVAL)
        context.logger.warning("No job can start: %s. Trying again.", problem)
        context.transport.suspend()
        while context.executor.why_unavailable():
            await asyncio.sleep(_INTERVAL)
        context.transport.resume()
        context.logger.info("Jobs can start again")
