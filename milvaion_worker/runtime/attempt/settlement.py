"""What follows an outcome: logs, status, dead letter or retry, and only then the ack."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import assert_never

from milvaion_worker.events import WorkerIdle
from milvaion_worker.protocol import outcomes, outgoing
from milvaion_worker.protocol.outcomes import Cancelled, Completed, Outcome, Status
from milvaion_worker.protocol.policy import Decision, Finish, Requeue, RetryPolicy, RunAgain, decide
from milvaion_worker.runtime.attempt.patience import Patience
from milvaion_worker.runtime.attempt.pulse import Pulse
from milvaion_worker.runtime.attempt.reporter import AttemptReporter
from milvaion_worker.runtime.claims.claim import Claim
from milvaion_worker.runtime.context import WorkerContext
from milvaion_worker.runtime.waiting import run_until
from milvaion_worker.transports.interface import Delivery, Stage

_PATIENCE_FOR_LOGS = 5.0
_PAUSE_BEFORE_NEXT_TRY = 5.0
_RETRIED_BY_WORKFLOWS = (Status.FAILED, Status.TIMED_OUT)


@dataclass
class Settlement:
    _context: WorkerContext
    _delivery: Delivery
    _claim: Claim
    _pulse: Pulse
    _reporter: AttemptReporter
    _patience: Patience
    _started_at: float | None = None
    _duration: float = 0.0
    _is_reported: bool = False

    def note_run(self, started_at: float, duration: float) -> None:
        self._started_at, self._duration = started_at, duration

    async def discard(self) -> None:
        """Another delivery of the message has been reported."""
        occurrence_id = self._delivery.message.occurrence_id
        await self._ack()
        self._context.logger.info("%s: dropped a redelivery of a run that is over", occurrence_id)

    async def hand_back(self) -> None:
        await self._pulse.fall_silent()
        self._claim.release(done=False)
        await self._delivery.hand_back()

    async def conclude(self, outcome: Outcome, policy: RetryPolicy) -> None:
        context, retry_count = self._context, self._delivery.message.retry_count
        decision = decide(outcome, retry_count, policy, signalled=context.is_signalled)
        self._reporter.finished(outcome, decision, self._duration)
        if self._started_at and context.slots.is_idle:
            context.listeners.emit(WorkerIdle)
        await self._report(outcome, decision)

    async def fail_after(self, error: Exception) -> None:
        """An error of the worker's own costs this job and no other."""
        self._reporter.internal_error(error)
        try:
            if self._is_reported:
                await self._ack()
                return
            outcome = outcomes.internal_error(error)
            decision = decide(outcome, self._delivery.message.retry_count, RetryPolicy())
            with suppress(Exception):  # The error may lie there, and the status matters more.
                self._reporter.finished(outcome, decision, self._duration)
            await self._report(outcome, decision)
        except Exception as second:
            # Nothing is acknowledged unreported. Another instance may be able to report it.
            self._reporter.internal_error(second)
            await self._patience.wait(timeout=_PAUSE_BEFORE_NEXT_TRY)
            await self.hand_back()

    async def _report(self, outcome: Outcome, decision: Decision) -> None:
        if isinstance(outcome, Completed):
            await self._carry_out(decision)
            return
        # Once another instance has taken the message over, only a success is worth telling.
        await self._claim.look_for_rival()
        if await run_until(self._claim.superseded, self._carry_out(decision)):
            return
        self._pulse.stop()
        if self._delivery.is_lost and await self._pulse.was_heard_after(self._claim.safe_until):
            # Our Running may have erased the other's ending, and then only ours can follow it.
            await self._carry_out(decision)
        else:
            self._claim.release(done=False)
            await self._delivery.ack()  # If it is still ours, the other has finished it.

    async def _carry_out(self, decision: Decision) -> None:
        match decision:
            case Finish():
                await self._finish(decision)
            case RunAgain():
                await self._run_again(decision)
            case Requeue():
                await self._pulse.fall_silent()
                # It ends once the broker has stopped sending, or this would come right back.
                await self._patience.wait()
                self._claim.release(done=False)
                await self._delivery.requeue()
            case _:
                assert_never(decision)

    async def _finish(self, finish: Finish) -> None:
        context, message = self._context, self._delivery.message
        self._pulse.stop()
        await self._begin_report(may_be_repeated=finish.status in _RETRIED_BY_WORKFLOWS)
        logs_sent = context.shipper.flush() if self._reporter.has_logged else None
        started_at = self._started_at or time.time()
        await context.transport.send(
            outgoing.final_status(context.instance, message, finish, started_at, self._duration)
        )
        self._is_reported = True
        if finish.dead_letter:
            room = context.transport.max_message_bytes
            await context.transport.send(outgoing.dead_letter(message, finish.dead_letter, room))
        if logs_sent and not logs_sent.done():
            await asyncio.wait((logs_sent,), timeout=_PATIENCE_FOR_LOGS)
        await self._ack()

    async def _run_again(self, again: RunAgain) -> None:
        transport, due_at = self._context.transport, time.time() + again.delay
        self._context.shipper.flush()
        if transport.holds_retries:
            await self._patience.park_until(due_at)
        if self._patience.is_cancelled:
            decision = decide(Cancelled(), again.retry_count, RetryPolicy())
            self._reporter.finished(Cancelled(), decision, 0.0)
            await self._carry_out(decision)
            return
        await self._begin_report(may_be_repeated=False)
        await self._pulse.fall_silent()
        is_waited_out = transport.holds_retries and time.time() >= due_at
        headers = outgoing.retry_headers(
            self._delivery.message.occurrence_id,
            again.retry_count,
            again.max_retries,
            not_before=None if is_waited_out else due_at,
        )
        await self._delivery.publish_retry(headers)
        await self._ack()

    async def _begin_report(self, *, may_be_repeated: bool) -> None:
        self._delivery.enter(Stage.REPORTING)
        is_away = not self._context.transport.connection.is_up
        await self._claim.begin_report(may_be_repeated=may_be_repeated, is_broker_away=is_away)

    async def _ack(self) -> None:
        await self._delivery.ack()
        self._claim.release(done=True)
