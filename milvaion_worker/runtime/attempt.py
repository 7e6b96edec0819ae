"""The way of one message: wait for its turn, run, decide, report, settle."""

import asyncio
import math
import time
from dataclasses import dataclass
from typing import assert_never

from milvaion_worker.errors import AbortReason
from milvaion_worker.events import WorkerIdle
from milvaion_worker.execution.interface import Executor
from milvaion_worker.jobs.app import App, Job
from milvaion_worker.jobs.invoker import Order
from milvaion_worker.options import seconds
from milvaion_worker.protocol import outcomes, outgoing
from milvaion_worker.protocol.outcomes import Cancelled, Interrupted, Outcome, Status
from milvaion_worker.protocol.outgoing import Instance
from milvaion_worker.protocol.policy import Finish, Requeue, RetryPolicy, RunAgain, decide
from milvaion_worker.runtime.claims import Claims, Verdict
from milvaion_worker.runtime.log_shipper import LogShipper
from milvaion_worker.runtime.narrator import Narrator
from milvaion_worker.runtime.observers import Listeners
from milvaion_worker.runtime.pulse import Pulse
from milvaion_worker.runtime.slots import Slots
from milvaion_worker.transports.interface import Console, Delivery, Stage, Transport

_PATIENCE_FOR_LOGS = 5.0


@dataclass(kw_only=True)
class Workshop:
    """What all attempts share."""

    app: App
    instance: Instance
    transport: Transport
    executor: Executor
    slots: Slots
    claims: Claims
    shipper: LogShipper
    console: Console
    listeners: Listeners
    is_signalled: bool = False


class Attempt:
    """It belongs to the worker, not to the connection that brought it, and outlives that."""

    def __init__(self, delivery: Delivery, shop: Workshop) -> None:
        self.delivery = delivery
        self._shop = shop
        self._message = message = delivery.message
        self._job = shop.app.find(message.job.name)
        name = self._job.name if self._job else message.job.name
        self._narrator = Narrator(name, message, shop.shipper, shop.console, shop.listeners)
        interval = seconds(shop.app.options.job_heartbeat_interval)
        self._pulse = Pulse(shop.instance, shop.transport, message, interval)
        self._loop = asyncio.get_running_loop()
        self._stop: asyncio.Future[AbortReason] = self._loop.create_future()
        self._withdrawn: asyncio.Future[None] = self._loop.create_future()
        self._is_cancelled = False
        self._started_at: float | None = None
        self._duration = 0.0

    def cancel(self) -> None:
        self._is_cancelled = True
        self.abort("cancelled")
        self.withdraw()

    def withdraw(self) -> None:
        """End any wait. A running job runs on."""
        if not self._withdrawn.done():
            self._withdrawn.set_result(None)

    def abort(self, reason: AbortReason) -> None:
        if not self._stop.done():
            self._stop.set_result(reason)

    async def carry_out(self) -> None:
        try:
            verdict = await self._shop.claims.acquire(self.delivery)
            if verdict is Verdict.DONE:
                await self.delivery.ack()
            elif verdict is Verdict.OURS and (outcome := await self._run_when_possible()):
                await self._conclude(outcome)
            else:
                await self._pulse.fall_silent()
                self._shop.claims.release(self.delivery, done=False)
                await self.delivery.hand_back()
        finally:
            self._pulse.stop()

    async def _run_when_possible(self) -> Outcome | None:
        """`None` if the message was recalled before it could start."""
        job, delivery, slots = self._job, self.delivery, self._shop.slots
        if job is None:
            return outcomes.unknown_job(self._message.job.name)
        if self._may_wait and (due_at := self._message.not_before or 0) > time.time():
            self._pulse.start()
            await self._wait_until(due_at)
        if self._may_wait and (turn := delivery.turn()):
            await self._wait(turn)
        if self._may_wait:
            delivery.enter(Stage.WAITING)
            grant = slots.request(job)
            try:
                if not grant.done():
                    if self._message.retry_count or self._message.not_before:
                        self._pulse.start()  # The scheduler has it as Running already.
                    await self._wait(grant)
                if self._may_wait:
                    return await self._run(job)
            finally:
                slots.leave(job, grant)
        return Cancelled() if self._is_cancelled else None

    async def _run(self, job: Job) -> Outcome:
        message = self._message
        timeout = message.job.execution_timeout
        timeout_seconds = job.timeout if timeout is None else timeout
        self._started_at, began = time.time(), self._loop.time()
        self.delivery.enter(Stage.RUNNING)
        self._narrator.started(is_redelivered=self.delivery.is_redelivered)
        self._pulse.start(self._started_at)
        body = self.delivery.body.decode("utf-8-sig")
        order = Order(
            job.name, message.occurrence_id, message.retry_count, body, self.delivery.headers
        )
        timer = timeout_seconds and self._loop.call_later(timeout_seconds, self.abort, "timeout")
        outcome = await self._shop.executor.run(job, order, self._narrator.hear, self._stop)
        if stuck := self._shop.executor.still_running(order):
            self._shop.slots.block(job, until=stuck)
        if timer:
            timer.cancel()
        self._duration = self._loop.time() - began
        self.delivery.enter(Stage.REPORTING)
        if isinstance(outcome, Interrupted) and self._is_cancelled:
            return Cancelled(outcome.detail)
        if (
            isinstance(outcome, Interrupted)
            and self._stop.done()
            and self._stop.result() == "timeout"
        ):
            return outcomes.timed_out(timeout_seconds, self._duration, outcome.detail)
        return outcome

    async def _conclude(self, outcome: Outcome) -> None:
        shop = self._shop
        policy = self._job.policy if self._job else RetryPolicy()
        decision = decide(outcome, self._message.retry_count, policy, signalled=shop.is_signalled)
        self._narrator.finished(outcome, decision, self._duration)
        if self.delivery.stage is Stage.REPORTING and shop.slots.is_idle:
            shop.listeners.emit(WorkerIdle)
        match decision:
            case Finish():
                await self._finish(decision)
            case RunAgain():
                await self._run_again(decision)
            case Requeue():
                await self._pulse.fall_silent()
                # That comes once the broker has stopped sending, or this would come right back.
                await self._wait()
                shop.claims.release(self.delivery, done=False)
                await self.delivery.requeue()
            case _:
                assert_never(decision)

    async def _finish(self, finish: Finish) -> None:
        shop, message = self._shop, self._message
        self._pulse.stop()
        self.delivery.enter(Stage.REPORTING)
        logs_sent = shop.shipper.flush() if self._narrator.has_logged else None
        started_at = self._started_at or time.time()
        await shop.transport.send(
            outgoing.final_status(shop.instance, message, finish, started_at, self._duration)
        )
        if finish.dead_letter:
            room = shop.transport.max_message_bytes
            await shop.transport.send(outgoing.dead_letter(message, finish.dead_letter, room))
        if logs_sent and not logs_sent.done():
            await asyncio.wait((logs_sent,), timeout=_PATIENCE_FOR_LOGS)
        await self._ack(may_recur_at=math.inf if finish.status is Status.COMPLETED else 0)

    async def _run_again(self, again: RunAgain) -> None:
        due_at = time.time() + again.delay
        self._shop.shipper.flush()
        if self._shop.transport.holds_retries:
            await self._wait_until(due_at)
        if self._is_cancelled:
            await self._conclude(Cancelled())
            return
        await self._pulse.fall_silent()
        is_waited_out = self._shop.transport.holds_retries and time.time() >= due_at
        not_before = None if is_waited_out else due_at
        await self.delivery.send_again(
            outgoing.retry_headers(
                self._message.occurrence_id, again.retry_count, again.max_retries, not_before
            )
        )
        await self._ack(may_recur_at=due_at)

    async def _ack(self, *, may_recur_at: float) -> None:
        await self.delivery.ack()
        self._shop.claims.release(self.delivery, done=True, may_recur_at=may_recur_at)

    async def _wait_until(self, unix_time: float) -> None:
        while self._may_wait and (left := unix_time - time.time()) > 0:
            self.delivery.enter(Stage.PARKED)
            await self._wait(timeout=left)

    async def _wait(self, *awaited: asyncio.Future[None], timeout: float | None = None) -> None:
        ends = (*awaited, self._withdrawn, self.delivery.recalled)
        await asyncio.wait(ends, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)

    @property
    def _may_wait(self) -> bool:
        return not (self._withdrawn.done() or self.delivery.recalled.done())
