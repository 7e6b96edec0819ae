"""The event loop of async jobs. Only apps that have one import it, since asyncio slows a fork."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress
from typing import Any, TypeVar

from milvaion_worker.jobs.stopping import StopRequest

T = TypeVar("T")


class EventLoop:
    """Lives as long as its process, so that a connection made on it can stay open."""

    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()

    def run(self, work: Awaitable[T], stop: StopRequest) -> T:
        task = asyncio.ensure_future(work, loop=self._loop)

        def cancel() -> None:
            stop.interruptible = False
            task.cancel()

        def cancel_from_anywhere() -> None:
            with suppress(RuntimeError):  # The loop has just been closed.
                self._loop.call_soon_threadsafe(cancel)

        stop.cancel_task = cancel_from_anywhere
        try:
            if stop.reason:
                cancel()
            return self._loop.run_until_complete(task)
        finally:
            stop.cancel_task = None

    def close(self) -> None:
        leftovers: set[asyncio.Task[Any]] = asyncio.all_tasks(self._loop)
        for task in leftovers:
            task.cancel()
        if leftovers:
            self._loop.run_until_complete(asyncio.wait(leftovers, timeout=1))
        self._loop.run_until_complete(self._loop.shutdown_asyncgens())
        self._loop.close()
