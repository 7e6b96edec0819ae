"""What an attempt sends to the broker: its statuses, its retry, and the end of its delivery."""

import asyncio
from typing import cast

from milvaion_worker.jobs.running.checkpoints import HANDED_OVER
from milvaion_worker.protocol import outgoing
from milvaion_worker.protocol.incoming import CONCURRENCY_HEADER, HAS_STARTED_HEADER
from milvaion_worker.protocol.outcomes import Failed, Outcome, TimedOut
from milvaion_worker.protocol.policy import DeadLetter, Finish, Requeue, RunAgain
from milvaion_worker.runtime.attempt.states import Attempt
from milvaion_worker.runtime.checkpoints.checkpoint import Checkpoint
from milvaion_worker.runtime.context import WorkerContext
from milvaion_worker.runtime.idempotency.key import IdempotencyKey
from milvaion_worker.transports.interface import Delivery

_TIME_FOR_LOGS = 5.0


class AttemptPublisher:
    _logs_sent: asyncio.Future[bool] | None = None

    def __init__(
        self,
        delivery: Delivery,
        key: IdempotencyKey | None,
        checkpoint: Checkpoint,
        context: WorkerContext,
    ) -> None:
        self.started_at: float | None = None
        """The Unix time at which the job started."""
        self._delivery = delivery
        self._message = delivery.message
        self._key = key
        self._checkpoint = checkpoint
        self._context = context

    def send_heartbeat(self, *, with_start: bool) -> asyncio.Future[bool]:
        start = self.started_at if with_start else None
        status = outgoing.running(self._context.instance, self._message, start)
        return self._context.transport.send(status)

    async def report(self, state: Attempt, *, has_logged: bool) -> None:
        context, message = self._context, self._message
        if isinstance(again := state.decision, RunAgain):
            await self._checkpoint.flush()
            is_due = state.holds_retry and state.due_at <= asyncio.get_running_loop().time()
            not_before = None if is_due else self._unix_time(state.due_at)
            headers = outgoing.retry_headers(
                message.occurrence_id, again.retry_count, again.max_retries, not_before=not_before
            )
            if self._endangers_neighbours(state.outcome):
                headers[CONCURRENCY_HEADER] = 1
            await self._delivery.publish_retry(headers | self._checkpoint.headers())
        elif isinstance(finish := state.decision, Finish):
            if self._key:  # Whoever sees the status may dispatch again at once.
                await self._key.settle(finish.status)
            self._logs_sent = context.shipper.flush() if has_logged else None
            started_at = self.started_at or context.wall_clock()
            await context.transport.send(
                outgoing.final_status(context.instance, message, finish, started_at, state.duration)
            )

    async def send_dead_letter(self, state: Attempt) -> None:
        transport, letter = self._context.transport, cast(DeadLetter, state.dead_letter)
        await transport.send(
            outgoing.dead_letter(self._message, letter, transport.max_message_bytes)
        )

    async def ack(self, state: Attempt) -> None:
        if self._logs_sent and not self._logs_sent.done():
            await asyncio.wait((self._logs_sent,), timeout=_TIME_FOR_LOGS)
        await self._delivery.ack()
        # Without an ack, the job can run again, and another instance may already be saving.
        if isinstance(state.decision, Finish) and not self._delivery.is_lost:
            self._checkpoint.discard()

    async def give_back(self, state: Attempt, held_since: float | None) -> None:
        """A queue counts redeliveries, so a handover or a neighbour's fault must not be one."""
        if state.outcome == HANDED_OVER:
            await self._hold(state, self._checkpoint.headers())
        elif concurrency := state.next_concurrency:
            await self._hold(state, {CONCURRENCY_HEADER: concurrency, **self._checkpoint.headers()})
        elif isinstance(state.decision, Requeue):
            await self._delivery.requeue()
        elif held_since is None:
            await self._delivery.hand_back()
        else:
            await self._hold(state, outgoing.held_header(held_since))

    async def _hold(self, state: Attempt, headers: outgoing.Headers) -> None:
        """To other SDKs and the first release, the message looks like a `Defer`."""
        message, policy = self._message, self._context.app[state.job_name].policy
        not_before = self._unix_time(state.due_at if state.is_postponed else state.now)
        headers |= outgoing.retry_headers(
            message.occurrence_id, message.retry_count, policy.max_retries, not_before
        )
        is_redelivered = self._delivery.identity.is_redelivered  # Hops drop the mark of that.
        if message.follows_attempt or is_redelivered or state.claim.may_have_started:
            headers[HAS_STARTED_HEADER] = 1
        await self._delivery.hold(headers)

    def _endangers_neighbours(self, outcome: Outcome | None) -> bool:
        job = self._context.app.find(self._message.job.name)
        if not job or job.concurrency == 1:
            return False
        if isinstance(outcome, TimedOut):  # Alone, it cannot show that it no longer blocks.
            return outcome.has_killed_neighbours or self._message.concurrency == 1
        return isinstance(outcome, Failed) and outcome.crashed

    def _unix_time(self, time: float) -> float:
        return self._context.wall_clock() + time - asyncio.get_running_loop().time()
