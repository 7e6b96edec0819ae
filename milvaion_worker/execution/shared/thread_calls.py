"""Knows which job each call in an executor's thread belongs to.

Cancelling a task abandons the call that it awaits, and the thread goes on. So a job has not stopped
until such calls have ended.
"""

import asyncio
import socket
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

_POLL_INTERVAL = 0.01
_HARMLESS = (socket.getaddrinfo, socket.getnameinfo)
"""A slow lookup does no work of the job's, and is no reason to kill its neighbours."""

_of_job: ContextVar["ThreadCalls"] = ContextVar("milvaion_thread_calls")


class ThreadCalls:
    """Those of the current task, and of the tasks that it starts from now on."""

    def __init__(self) -> None:
        self.running: set[_Call] = set()
        _of_job.set(self)

    @property
    def has_abandoned(self) -> bool:
        """A call that is still awaited belongs to a task that lives on, such as a pool's."""
        return any(call.awaited and call.awaited.cancelled() for call in self.running.copy())

    async def wait_for_abandoned(self) -> None:
        while self.has_abandoned:
            await asyncio.sleep(_POLL_INTERVAL)


@dataclass(eq=False)
class _Call:
    function: Callable[..., object]
    calls: ThreadCalls
    awaited: asyncio.Future[Any] | None = None

    def __call__(self, *arguments: object) -> object:
        self.calls.running.add(self)
        try:
            return self.function(*arguments)
        finally:
            self.calls.running.discard(self)


def track_thread_calls(loop: asyncio.AbstractEventLoop) -> None:
    """`asyncio.to_thread` and Django's `sync_to_async` both go through this method of the loop."""
    run_in_executor = loop.run_in_executor

    def run_tracked(executor: Executor | None, func: Callable[..., Any], *arguments: Any) -> Any:
        is_thread = executor is None or isinstance(executor, ThreadPoolExecutor)
        if not (is_thread and func not in _HARMLESS and (calls := _of_job.get(None))):
            return run_in_executor(executor, func, *arguments)
        call = _Call(func, calls)
        call.awaited = run_in_executor(executor, call, *arguments)
        return call.awaited

    loop.run_in_executor = run_tracked  # type: ignore[method-assign, assignment]
