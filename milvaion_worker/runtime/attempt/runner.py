"""The way of one message: wait for its time, its claim and a slot, run, and have it settled."""

import asyncio
import time
from contextlib import closing

from milvaion_worker.errors import AbortReason
from milvaion_worker.execution.interface import Reservation
from milvaion_worker.jobs.registration.app import Job
from milvaion_worker.jobs.running.invoker import RunRequest
from milvaion_worker.options import seconds
from milvaion_worker.protocol import outcomes
from milvaion_worker.protocol.outcomes import Cancelled, Interrupted, Outcome
from milvaion_worker.protocol.policy import RetryPolicy
from milvaion_worker.runtime.attempt.patience import Patience
from milvaion_worker.runtime.attempt.pulse import Pulse
from milvaion_worker.runtime.attempt.reporter import AttemptReporter
from milvaion_worker.runtime.attempt.settlement import Settlement
from milvaion_worker.runtime.claims.claim import Claim, Verdict
from milvaion_worker.runtime.context import WorkerContext
from milvaion_worker.transports.interface import Delivery, Stage


class Attempt:
    """It belongs to the worker, not to the connection that brought it, and outlives that."""

    def __init__(self, delivery: Delivery, context: WorkerContext) -> None:
        self.delivery = delivery
        self.patience = Patience(delivery)
        self._context = context
        self._message = message = delivery.message
        self._job = context.app.find(message.job.name)
        name = self._job.name if self._job else message.job.name
        self._reporter = AttemptReporter(
            name, message, context.shipper, context.logger, context.listeners
        )
        interval = seconds(context.app.options.job_heartbeat_interval)
        self._pulse = Pulse(context.instance, context.transport, message, interval)
        self._claim = Claim(context.claims, delivery)
        self._settlement = Settlement(
            context, delivery, self._claim, self._pulse, self._reporter, self.patience
        )
        self._loop = asyncio.get_running_loop()
        self._stop: asyncio.Future[AbortReason] = self._loop.create_future()

    def cancel(self) -> None:
        self.patience.is_cancelled = True
        self.patience.end()
        self.abort("cancelled")

    def abort(self, reason: AbortReason) -> None:
        if not self._stop.done():
            self._stop.set_result(reason)

    async def carry_out(self) -> None:
        try:
            await self._wait_until_due()
            verdict = await self._claim.acquire()
            if verdict is Verdict.DONE:
                await self._settlement.discard()
            elif verdict is not Verdict.TAKEN and (outcome := await self._outcome(verdict)):
                raw_data = self._message.job.raw_data
                policy = self._job.policy_for(raw_data) if self._job else RetryPolicy()
                await self._settlement.conclude(outcome, policy)
            else:
                await self._settlement.hand_back()
        except Exception as error:
            await self._settlement.fail_after(error)
        finally:
            self._pulse.stop()

    async def _wait_until_due(self) -> None:
        if self.patience.lasts and (due_at := self._message.not_before or 0) > time.time():
            self._pulse.start()
            await self.patience.park_until(due_at)
            self._pulse.stop()  # A twin may turn out to be running it.

    async def _outcome(self, verdict: Verdict) -> Outcome | None:
        """`None` if the message has to go back before it could start."""
        if self._job is None:
            return outcomes.unknown_job(self._message.job.name)
        if verdict is Verdict.CRASHES:
            return outcomes.crashed_too_often(self._job.name, self._claim.crashes)
        if self.patience.lasts and (turn := self.delivery.turn()):
            await self._wait_for(turn)
        if self.patience.lasts:
            self.delivery.enter(Stage.WAITING)
            grant = self._context.slots.request(self._job, exclusive=self._claim.must_run_alone)
            try:
                await self._wait_for(grant)
                if self.patience.lasts:
                    with closing(self._context.executor.reserve(self._job)) as reservation:
                        await self._wait_for(reservation.ready)
                        if self.patience.lasts:
                            return await self._run(self._job, reservation)
            finally:
                self._context.slots.leave(self._job, grant)
        return Cancelled() if self.patience.is_cancelled and not self.delivery.is_lost else None

    async def _wait_for(self, permission: asyncio.Future[None]) -> None:
        if not permission.done():
            self._claim.renew()  # If it has one: a job that only waits is not to blame for a crash.
            if self._message.retry_count or self._message.not_before:
                self._pulse.start()  # The scheduler has it as Running already.
            await self.patience.wait(permission)

    async def _run(self, job: Job, reservation: Reservation) -> Outcome:
        message, context = self._message, self._context
        timeout = message.job.execution_timeout
        limit = job.timeout if timeout is None else timeout
        body = self.delivery.body.decode("utf-8-sig")
        request = RunRequest(
            job.name, message.occurrence_id, message.retry_count, body, self.delivery.headers
        )
        self.delivery.enter(Stage.RUNNING)
        await self._claim.begin_run()
        pulse = self._pulse  # A callback that held `self` would make a cycle.
        self._claim.superseded.add_done_callback(lambda _: pulse.stop())
        started_at, began = time.time(), self._loop.time()
        self._reporter.started(is_redelivered=self.delivery.is_redelivered)
        self._pulse.start(started_at)
        timer = limit and self._loop.call_later(limit, self.abort, "timeout")
        try:
            outcome = await reservation.run(request, self._reporter.on_log, self._stop)
        finally:
            duration = self._loop.time() - began
            if timer:
                timer.cancel()
            self._claim.end_run()
            self._settlement.note_run(started_at, duration)
        if stuck := reservation.still_running():
            context.slots.block(job, until=stuck)
        self.delivery.enter(Stage.REPORTING)
        if not isinstance(outcome, Interrupted):
            return outcome
        if self.patience.is_cancelled:
            return Cancelled(outcome.detail)
        if self._stop.done() and self._stop.result() == "timeout":
            return outcomes.timed_out(limit, duration, outcome.detail)
        return outcome
