"""An executor that runs with no supervisor, for one attempt or for a check."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from milvaion_worker.execution.interface import Executor


@asynccontextmanager
async def serving(executor: Executor) -> AsyncIterator[asyncio.Task[None]]:
    """Entered once the executor is ready. The task ends only if the executor fails."""
    service = asyncio.create_task(executor.serve())
    ready = asyncio.create_task(executor.wait_until_ready())
    try:
        await asyncio.wait((ready, service), return_when=asyncio.FIRST_COMPLETED)
        (ready if ready.done() else service).result()
        yield service
    finally:
        for task in (service, ready):
            task.cancel()
        await asyncio.gather(service, ready, return_exceptions=True)
        await executor.close()
