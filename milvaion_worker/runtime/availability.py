"""What an instance does while it cannot start jobs, as when the system refuses to fork."""

import asyncio
from typing import NoReturn

from milvaion_worker.runtime.workshop import Workshop

_INTERVAL = 0.5


async def watch_availability(shop: Workshop) -> NoReturn:
    """Looks only now and then, so that a worker that is close to a limit floods no console."""
    while True:
        while not (problem := shop.executor.why_unavailable()):
            await asyncio.sleep(_INTERVAL)
        shop.console.warning("No job can start: %s. Trying again.", problem)
        shop.transport.suspend()
        while shop.executor.why_unavailable():
            await asyncio.sleep(_INTERVAL)
        shop.transport.resume()
        shop.console.info("Jobs can start again")
