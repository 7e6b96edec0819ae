"""Knows which job each call in an executor's thread belongs to.

Cancelling a task does not end the calls that it has made, so a job has not stopped until they have
ended.
"""

import asyncio
import socket
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

_POLL_INTERVAL = 0.01
_HARMLESS = (socket.getaddrinfo, socket.getnameinfo)
"""A slow lookup does no work of the job's, and is no reason to kill its neighbours."""

_of_job: ContextVar["ThreadCalls | None"] = ContextVar("milvaion_thread_calls", default=None)


class ThreadCalls:
    """Those of the current task, and of the tasks that it starts from now on."""

    def __init__(self) -> None:
        self.unfinished: set[_Call] = set()
        _of_job.set(self)

    @property
    def has_abandoned(self) -> bool:
        return any(call.has_begun and call.is_given_up for call in self.unfinished.copy())

    async def wait(self) -> None:
        """For the calls made so far. A task that the job has left may never cease to make more."""
        for call in self.unfinished.copy():
            while call in self.unfinished and (call.has_begun or not call.is_given_up):
                await asyncio.sleep(_POLL_INTERVAL)


@contextmanager
def of_no_job() -> Iterator[None]:
    """For what outlasts the job, such as a pool with the tasks that it starts."""
    token = _of_job.set(None)
    try:
        yield
    finally:
        _of_job.reset(token)


@dataclass(eq=False)
class _Call:
    function: Callable[..., object]
    calls: ThreadCalls
    awaited: asyncio.Future[Any] | None = None
    has_begun: bool = False

    @property
    def is_given_up(self) -> bool:
        """Meaningful until the call has finished."""
        return bool(self.awaited and self.awaited.done())

    def __call__(self, *arguments: object) -> object:
        self.has_begun = True
        try:
            return self.function(*arguments)
        finally:
            self.calls.unfinished.discard(self)


def track_thread_calls(loop: asyncio.AbstractEventLoop) -> None:
    """`asyncio.to_thread` and Django's `sync_to_async` both go through this method of the loop."""
    run_in_executor = loop.run_in_executor

    def run_tracked(executor: Executor | None, func: Callable[..., Any], *arguments: Any) -> Any:
        is_thread = executor is None or isinstance(executor, ThreadPoolExecutor)
        if not (is_thread and func not in _HARMLESS and (calls := _of_job.get())):
            return run_in_executor(executor, func, *arguments)
        calls.unfinished.add(call := _Call(func, calls))
        try:
            call.awaited = run_in_executor(executor, call, *arguments)
        except BaseException:
            calls.unfinished.discard(call)
            raise
        return call.awaited

    loop.run_in_executor = run_tracked  # type: ignore[method-assign, assignment]
