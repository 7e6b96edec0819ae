"""What the supervisor needs from either kind of isolation."""

import asyncio
from typing import Protocol

from milvaion_worker.errors import AbortReason
from milvaion_worker.jobs.app import Job
from milvaion_worker.jobs.invoker import Order
from milvaion_worker.jobs.job_log import LogSink
from milvaion_worker.protocol.outcomes import HandlerOutcome


class Executor(Protocol):
    async def serve(self) -> None:
        """Run until cancelled. Raises if no more jobs can be run."""

    async def run(
        self, job: Job, order: Order, sink: LogSink, stop: asyncio.Future[AbortReason]
    ) -> HandlerOutcome:
        """Run one attempt. Once `stop` is done, end it soon and return `Interrupted`."""

    def still_running(self, order: Order) -> asyncio.Future[HandlerOutcome] | None:
        """After `run`: the end of a handler that could not be stopped."""

    async def close(self) -> None:
        """Let idle processes close their dependencies."""
