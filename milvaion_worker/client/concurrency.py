"""Runs several of the client's coroutines at once, in threads or in tasks.

The caller starts each call itself, so whatever interrupts the caller also stops all further calls.
"""

import contextvars
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from typing import Any, TypeAlias, TypeVar

from milvaion_worker.jobs.running.coroutines import complete

T = TypeVar("T")
_Call: TypeAlias = Callable[[T], Coroutine[Any, Any, None]]

MOST_IN_FLIGHT = 8


async def for_each(
    items: Iterable[T], call: Callable[[T], Awaitable[object]], *, blocks: bool
) -> None:
    """Make the calls in order, a few at a time. None of them outlives this function.

    After a call has failed no other starts. Its error is raised once those in flight have ended.
    """
    errors: list[BaseException] = []

    async def call_unless_failed(item: T) -> None:
        try:
            if not errors:
                await call(item)
        except BaseException as error:
            errors.append(error)

    if blocks:
        _in_threads(items, call_unless_failed, errors)
    else:
        await _in_tasks(items, call_unless_failed, errors)
    if errors:  # An interruption that hit one of the calls must not be lost behind a failure.
        raise next((error for error in errors if not isinstance(error, Exception)), errors[0])


def _in_threads(items: Iterable[T], call: _Call[T], errors: list[BaseException]) -> None:
    """A thread cannot be cancelled, so an interruption waits for the calls in flight."""
    from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait

    def run(item: T) -> None:
        complete(call(item))

    in_flight: set[Future[None]] = set()
    # The executor does not join a thread whose start was interrupted, so each thread notes itself.
    started: list[threading.Thread] = []
    threads = ThreadPoolExecutor(
        MOST_IN_FLIGHT, "milvaion-client", lambda: started.append(threading.current_thread())
    )
    try:
        for item in items:
            if len(in_flight) == MOST_IN_FLIGHT:
                _, in_flight = wait(in_flight, return_when=FIRST_COMPLETED)
            if errors:
                break
            in_flight.add(threads.submit(contextvars.copy_context().run, run, item))
        wait(in_flight)
    except BaseException as interruption:
        errors.append(interruption)  # So that a call which has not begun never does.
        raise
    finally:
        threads.shutdown()
        for thread in started:
            thread.join()


async def _in_tasks(items: Iterable[T], call: _Call[T], errors: list[BaseException]) -> None:
    """An interruption cancels the calls in flight."""
    import asyncio

    in_flight: set[asyncio.Task[None]] = set()
    try:
        for item in items:
            if len(in_flight) == MOST_IN_FLIGHT:
                _, in_flight = await asyncio.wait(in_flight, return_when=asyncio.FIRST_COMPLETED)
            if errors:
                break
            in_flight.add(asyncio.create_task(call(item)))
        await asyncio.gather(*in_flight, return_exceptions=True)
    except BaseException:
        for task in in_flight:
            task.cancel()
        await asyncio.gather(*in_flight, return_exceptions=True)
        raise
