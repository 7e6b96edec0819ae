"""One attempt's use of its run's idempotency key."""

import asyncio
from collections.abc import Callable
from functools import partial

from milvaion_worker.options import seconds
from milvaion_worker.protocol.incoming import JobMessage
from milvaion_worker.protocol.logs import LogEntry, unchecked_key_note
from milvaion_worker.protocol.outcomes import Duplicate, Status
from milvaion_worker.runtime.context import WorkerContext
from milvaion_worker.runtime.idempotency.record import Verb, key_call

_TIME_TO_REPORT = 1.0
_POLL_INTERVAL = 0.1


class IdempotencyKey:
    def __init__(self, key: str, message: JobMessage, context: WorkerContext) -> None:
        self._call = partial(key_call, message.job.name, key)
        self._run_id = message.occurrence_id
        self._context = context

    async def acquire(self, log: Callable[[LogEntry], object]) -> Duplicate | None:
        """Called before each attempt. A duplicate does not run."""
        context = self._context
        context.key_endings.resend()
        while reply := await context.records.call(self._call("acquire", self._run_id)):
            owner, is_completed = reply
            if owner == self._run_id:
                return None
            if is_completed or owner not in context.claims.cancelled:
                return Duplicate(owner)
            if not await self._wait_for_release(owner):
                break
        log(unchecked_key_note())
        return None

    async def settle(self, status: Status) -> None:
        """Called before the run's final status is sent, also if it never acquired the key."""
        verb: Verb = "complete" if status is Status.COMPLETED else "release"
        await self._context.key_endings.send(self._call(verb, self._run_id))

    async def _wait_for_release(self, cancelled_owner: str) -> bool:
        """Wait until a cancelled run has let go of the key. `False` if Redis does not answer.

        Milvaion shows a run as cancelled at once, while its job may still be stopping. If its
        message is waiting in the broker, nothing will release the key soon, so this does it.
        """
        loop, records = asyncio.get_running_loop(), self._context.records
        stopped_at = loop.time() + seconds(self._context.app.options.kill_grace) + _TIME_TO_REPORT
        while loop.time() < stopped_at:
            await asyncio.sleep(_POLL_INTERVAL)
            if await records.call(self._call("acquire", self._run_id)) != [cancelled_owner, 0]:
                return True
        return await records.call(self._call("release", cancelled_owner)) is not None
