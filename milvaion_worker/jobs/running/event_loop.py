"""The event loop of async jobs. Only apps that have one import it, since asyncio slows a fork."""

import asyncio
import threading
from collections.abc import Awaitable
from contextlib import closing, suppress
from typing import Any, TypeVar

from milvaion_worker.jobs.running.stopping import StopRequest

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

        def suspended_coroutines() -> list[object]:
            if asyncio.current_task(self._loop):
                return []
            return [work, *(t.get_coro() for t in asyncio.all_tasks(self._loop) if t is not task)]

        thread, is_in_handler = threading.get_ident(), stop.is_in_handler
        stop.is_in_handler = lambda: (
            threading.get_ident() == thread and asyncio.current_task(self._loop) is task
        )
        stop.cancel_task, stop.suspended_coroutines = cancel_from_anywhere, suspended_coroutines
        try:
            if stop.reason:
                cancel()
            return self._loop.run_until_complete(task)
        finally:
            stop.cancel_task, stop.suspended_coroutines = None, list
            stop.is_in_handler = is_in_handler

    def close(self) -> None:
        close_loop(self._loop, timeout=1)


def close_loop(loop: asyncio.AbstractEventLoop, timeout: float) -> None:
    """Cancel the remaining tasks, give them `timeout` seconds to end, and close the loop."""
    leftovers: set[asyncio.Task[Any]] = asyncio.all_tasks(loop)
    for task in leftovers:
        task.cancel()
    with closing(loop):
        if leftovers:
            loop.run_until_complete(asyncio.wait(leftovers, timeout=timeout))
        loop.run_until_complete(loop.shutdown_asyncgens())
