"""All the attempts that an instance has in hand."""

import asyncio

from milvaion_worker.runtime.attempt.runner import Attempt
from milvaion_worker.runtime.bounded_set import BoundedSet
from milvaion_worker.runtime.context import WorkerContext
from milvaion_worker.transports.interface import Delivery, Stage


class Attempts:
    def __init__(self, context: WorkerContext) -> None:
        self.tasks: dict[asyncio.Task[None], Attempt] = {}
        self.received = 0
        self._context = context
        self._cancelled = BoundedSet()
        """A cancel can overtake its job's message."""
        self._is_withdrawing = False

    def count(self, stage: Stage) -> int:
        return sum(attempt.delivery.stage is stage for attempt in self.tasks.values())

    def receive(self, delivery: Delivery) -> None:
        self.received += 1
        attempt = Attempt(delivery, self._context)
        if delivery.message.occurrence_id in self._cancelled:
            attempt.cancel()
        if self._is_withdrawing:
            attempt.patience.end()
        task = asyncio.create_task(attempt.carry_out())
        self.tasks[task] = attempt
        task.add_done_callback(self._forget)

    def cancel(self, occurrence_id: str) -> None:
        self._cancelled.add(occurrence_id)
        for attempt in self.tasks.values():
            if attempt.delivery.message.occurrence_id == occurrence_id:
                attempt.cancel()

    def withdraw_all(self) -> None:
        """Give back whatever is not running, from now on."""
        self._is_withdrawing = True
        for attempt in self.tasks.values():
            attempt.patience.end()

    def interrupt_all(self) -> None:
        for attempt in self.tasks.values():
            attempt.abort("shutdown")

    async def wait_until_none(self) -> None:
        while self.tasks:
            await asyncio.wait(self.tasks)

    def _forget(self, task: asyncio.Task[None]) -> None:
        del self.tasks[task]
        if not task.cancelled() and (error := task.exception()):
            self._context.logger.error("A job's message could not be settled", exc_info=error)
