"""What an instance does while it cannot start jobs, as when the system refuses to fork."""

import asyncio
from typing import NoReturn

from milvaion_worker.runtime.context import WorkerContext

_INTERVAL = 0.5


async def watch_availability(context: WorkerContext) -> NoReturn:
    """Looks only now and then, so that a worker that is close to a limit floods no console."""
    while True:
        while not (problem := context.executor.why_unavailable()):
            await asyncio.sleep(_INTERVAL)
        context.logger.warning("No job can start: %s. Trying again.", problem)
        context.transport.suspend()
        while context.executor.why_unavailable():
            await asyncio.sleep(_INTERVAL)
        context.transport.resume()
        context.logger.info("Jobs can start again")
