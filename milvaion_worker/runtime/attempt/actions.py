"""Runs those actions of one attempt that may have to wait. Only the latest one's result counts."""

import asyncio
from collections.abc import Awaitable, Callable

from milvaion_worker.runtime.attempt.machine import Event, Signal

AsyncAction = Callable[[], Awaitable[Event | None]]
"""A result of `None` stands for `Signal.FINISHED`."""


class Actions:
    """An action that follows from another's result takes over its task.

    A task of its own would cost it a turn of the loop, which a job would spend in its slot.
    """

    def __init__(self) -> None:
        self._task: asyncio.Task[None] | None = None
        self._free_task: asyncio.Task[None] | None = None
        self._next: AsyncAction | None = None

    def begin(
        self,
        action: AsyncAction,
        on_result: Callable[[Event], None],
        on_error: Callable[[Exception], None],
    ) -> None:
        """The callbacks are not kept, since they would put the runner in a reference cycle."""
        free, self._free_task, self._next = self._free_task, None, action
        self._task = free or asyncio.create_task(self._work(on_result, on_error))

    def cancel(self) -> asyncio.Task[None] | None:
        """Returns the task of the action that was under way, which has yet to end."""
        task, self._task, self._next = self._task, None, None
        if task:
            task.cancel()
        return task

    async def _work(
        self, on_result: Callable[[Event], None], on_error: Callable[[Exception], None]
    ) -> None:
        # The task is in no variable, or its `CancelledError` would hold it in a cycle.
        while self._task is asyncio.current_task() and (action := self._next):
            self._next = None
            try:
                event = await action() or Signal.FINISHED
            except Exception as error:
                on_error(error)
                return
            if self._task is asyncio.current_task():
                self._task, self._free_task = None, self._task
                try:
                    on_result(event)
                finally:
                    self._free_task = None
