"""Knows which job each call of `asyncio.to_thread` belongs to.

Cancelling a task does not stop the thread that it awaits, so a job has not stopped until that ends.
"""

import asyncio
import socket
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")

_HARMLESS = (socket.getaddrinfo, socket.getnameinfo)
"""A slow lookup does no work of the job's, and is no reason to kill its neighbours."""


class CallsOfJob(set[Future[Any]]):
    async def wait(self) -> None:
        while self:
            await asyncio.sleep(0.01)


_calls: ContextVar[CallsOfJob] = ContextVar("milvaion_thread_calls")


class ThreadCalls(ThreadPoolExecutor):
    def __init__(self) -> None:
        super().__init__(thread_name_prefix="asyncio")

    def track(self) -> CallsOfJob:
        """From now on, the calls of this task and of those that it starts."""
        _calls.set(calls := CallsOfJob())
        return calls

    def submit(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future = super().submit(function, *args, **kwargs)
        if function not in _HARMLESS and (calls := _calls.get(None)) is not None:
            calls.add(future)
            future.add_done_callback(calls.discard)
        return future
