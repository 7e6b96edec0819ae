"""Runs the worker's event loop.

`asyncio.run` starts its helper threads only when it needs them, and by then a job may have used up
the limit on processes. It also waits without end for a thread that hangs, as in a DNS lookup.
"""

import asyncio
import functools
import queue
import sys
import threading
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from typing import Any, TypeVar

from milvaion_worker.jobs.running.event_loop import close_loop

T = TypeVar("T")

_FIRST_THREADS = 2
_MOST_THREADS = 16
_TIME_TO_END = 3.0


def run_on_new_loop(main: Coroutine[Any, Any, T]) -> T:
    with closing(_HelperThreads()) as threads:
        # Windows' default loop cannot watch the sockets of job processes with `add_reader`.
        loop = asyncio.SelectorEventLoop() if sys.platform == "win32" else asyncio.new_event_loop()
        loop.set_default_executor(threads)
        try:
            return loop.run_until_complete(main)
        finally:
            close_loop(loop, _TIME_TO_END)


class _HelperThreads(ThreadPoolExecutor):
    """Subclasses the only executor that asyncio accepts, but runs calls in daemons of its own."""

    def __init__(self) -> None:
        super().__init__()
        self._calls: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._unfinished: set[Future[Any]] = set()
        self._daemons: list[threading.Thread] = []
        for _ in range(_FIRST_THREADS):
            self._start_thread()

    def submit(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future: Future[T] = Future()
        self._unfinished.add(future)
        future.add_done_callback(self._unfinished.discard)
        self._calls.put(functools.partial(_call, future, lambda: function(*args, **kwargs)))
        if len(self._daemons) < min(len(self._unfinished), _MOST_THREADS):
            # At the thread limit, the call waits for an existing thread.
            with suppress(RuntimeError):
                self._start_thread()
        return future

    def close(self) -> None:
        deadline = time.monotonic() + _TIME_TO_END
        for _ in self._daemons:
            self._calls.put(None)
        for thread in self._daemons:
            thread.join(max(0, deadline - time.monotonic()))

    def _start_thread(self) -> None:
        thread = threading.Thread(target=self._work, name="milvaion-helper", daemon=True)
        thread.start()
        self._daemons.append(thread)

    def _work(self) -> None:
        while call := self._calls.get():
            call()
            # The call may hold a Kafka client, which closes only when its last reference goes.
            del call


def _call(future: Future[T], function: Callable[[], T]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)
