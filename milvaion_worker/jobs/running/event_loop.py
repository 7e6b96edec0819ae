"""The event loop of async jobs. Only apps that have one import it, since asyncio slows a fork."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any, TypeVar

from milvaion_worker.jobs.running.stopping import StopRequest

T = TypeVar("T")


class EventLoop:
    """Lives as long as its process, so that a connection made on it can stay open."""

    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()

    def run(self, work: Awaitable[T], stop: StopRequest) -> T:
        task = asyncio.ensure_future(work, loop=self.loop)

        def coroutines() -> list[object]:
            return [work, *(t.get_coro() for t in asyncio.all_tasks(self.loop) if t is not task)]

        with bound_to_task(stop, task, coroutines):
            if stop.reason:
                stop.interruptible = False
                task.cancel()
            return self.loop.run_until_complete(task)

    def call_later(self, delay: float, function: Callable[[], object]) -> None:
        """Any thread may call this."""
        self.loop.call_soon_threadsafe(self.loop.call_later, delay, function)

    def close(self) -> None:
        close_loop(self.loop, timeout=1)


@contextmanager
def bound_to_task(
    stop: StopRequest, task: asyncio.Future[Any], coroutines: Callable[[], list[object]]
) -> Iterator[None]:
    """Within the block, a stop cancels the task."""
    loop, thread, is_in_handler = task.get_loop(), threading.get_ident(), stop.is_in_handler

    def cancel() -> None:
        stop.interruptible = False
        if stop.cancel_task:  # After the block, the task may still have work of the SDK's.
            task.cancel()

    def cancel_from_anywhere() -> None:
        with suppress(RuntimeError):  # The loop has just been closed.
            loop.call_soon_threadsafe(cancel)

    stop.is_in_handler = lambda: (
        threading.get_ident() == thread and asyncio.current_task(loop) is task
    )
    stop.suspended_coroutines = lambda: [] if asyncio.current_task(loop) else coroutines()
    stop.cancel_task = cancel_from_anywhere
    try:
        yield
    finally:
        stop.cancel_task, stop.suspended_coroutines = None, list
        stop.is_in_handler = is_in_handler


def close_loop(loop: asyncio.AbstractEventLoop, timeout: float) -> None:
    """Cancel the remaining tasks, give them `timeout` seconds to end, and close the loop."""
    leftovers: set[asyncio.Task[Any]] = asyncio.all_tasks(loop)
    for task in leftovers:
        task.cancel()
    with closing(loop):
        if leftovers:
            loop.run_until_complete(asyncio.wait(leftovers, timeout=timeout))
        loop.run_until_complete(loop.shutdown_asyncgens())
