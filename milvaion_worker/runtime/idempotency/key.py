"""One attempt's use of its run's idempotency key."""

from milvaion_worker.protocol.incoming import JobMessage
from milvaion_worker.protocol.outcomes import Outcome, Status
from milvaion_worker.runtime.context import WorkerContext


class IdempotencyKey:
    def __init__(self, key: str, message: JobMessage, context: WorkerContext) -> None:
        self._key = key
        self._message = message
        self._context = context

    async def acquire(self) -> Outcome | None:
        """Called before each attempt. With an outcome, the job does not run."""
        raise NotImplementedError

    async def settle(self, status: Status) -> None:
        """Called before the run's final status is sent, also if it never acquired the key."""
        raise NotImplementedError
