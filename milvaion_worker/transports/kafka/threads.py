"""Threads for the Kafka clients. Jobs share the worker's thread limit, and can exhaust it."""

import asyncio
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")

_SPARE_THREADS = 12
"""A new consumer starts four threads, and the worker's three consumers may be replaced together."""
_TIME_FOR_THREADS_TO_EXIT = 0.005


def start_thread(name: str, target: Callable[[], object]) -> threading.Thread:
    """Raises `OSError`. The thread is a daemon, so no blocked call can hold up the exit."""
    thread = threading.Thread(target=target, name=f"milvaion-kafka-{name}", daemon=True)
    try:
        thread.start()
    except RuntimeError as error:
        raise OSError(f"this process is at its limit on threads ({error})") from error
    return thread


def call_in_loop(
    loop: asyncio.AbstractEventLoop, callback: Callable[[T], object], argument: T
) -> None:
    """For a client's thread, which can outlive the event loop. The call is then dropped."""
    with suppress(RuntimeError):
        loop.call_soon_threadsafe(callback, argument)


def require_spare_threads() -> None:
    """Raises `OSError`. librdkafka aborts the process if a new client lacks its first threads."""
    release, started = threading.Event(), []
    try:
        for _ in range(_SPARE_THREADS):
            started.append(start_thread("spare", release.wait))
    finally:
        release.set()
        for thread in started:
            thread.join()
    time.sleep(_TIME_FOR_THREADS_TO_EXIT)  # The kernel counts a thread until just after `join`.


class CallThread:
    """Makes blocking calls in one thread, started early: `asyncio.to_thread` may get none later."""

    def __init__(self) -> None:
        self._calls: SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = SimpleQueue()
        start_thread("calls", self._serve)

    async def run(self, call: Callable[[], T]) -> T:
        result: Future[T] = Future()
        self._calls.put((call, result))
        return await asyncio.wrap_future(result)

    def close(self) -> None:
        self._calls.put(None)

    def _serve(self) -> None:
        for call, result in iter(self._calls.get, None):
            if result.set_running_or_notify_cancel():
                try:
                    result.set_result(call())
                except Exception as error:
                    result.set_exception(error)
