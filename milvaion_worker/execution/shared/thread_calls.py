"""Knows which job each call in an executor's thread belongs to.

Cancelling a task does not stop the thread that it awaits, so a job has not stopped until that ends.
"""

import asyncio
import socket
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from contextvars import ContextVar
from functools import partial
from typing import Any

_POLL_INTERVAL = 0.01
_HARMLESS = (socket.getaddrinfo, socket.getnameinfo)
"""A slow lookup does no work of the job's, and is no reason to kill its neighbours."""

_of_job: ContextVar["ThreadCalls"] = ContextVar("milvaion_thread_calls")


class ThreadCalls:
    """Those of the current task, and of the tasks that it starts from now on."""

    def __init__(self) -> None:
        self._running: set[object] = set()
        _of_job.set(self)

    async def wait_until_none(self) -> None:
        while self._running:
            await asyncio.sleep(_POLL_INTERVAL)

    def make(self, function: Callable[..., object], *arguments: object) -> object:
        self._running.add(call := object())
        try:
            return function(*arguments)
        finally:
            self._running.discard(call)


def track_thread_calls(loop: asyncio.AbstractEventLoop) -> None:
    """`asyncio.to_thread` and Django's `sync_to_async` both go through this method of the loop."""
    run_in_executor = loop.run_in_executor

    def run_tracked(executor: Executor | None, func: Callable[..., Any], *arguments: Any) -> Any:
        is_thread = executor is None or isinstance(executor, ThreadPoolExecutor)
        if is_thread and func not in _HARMLESS and (calls := _of_job.get(None)):
            func = partial(calls.make, func)
        return run_in_executor(executor, func, *arguments)

    loop.run_in_executor = run_tracked  # type: ignore[method-assign, assignment]
