"""Feeds one attempt's state machine with events, and performs its effects."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import partial
from math import inf
from typing import assert_never, cast

from msgspec.structs import replace

from milvaion_worker.errors import AbortReason
from milvaion_worker.events import WorkerIdle
from milvaion_worker.jobs.registration.app import Job
from milvaion_worker.jobs.running.invoker import RunRequest
from milvaion_worker.jobs.running.job_log import (
    HANDLER_CALLED,
    CheckpointSaved,
    LogItem,
    Note,
    ProgressMade,
)
from milvaion_worker.protocol.outcomes import Completed
from milvaion_worker.protocol.payload import read_options
from milvaion_worker.protocol.policy import RetryPolicy, RunAgain, decide
from milvaion_worker.runtime.attempt import machine
from milvaion_worker.runtime.attempt.actions import Actions, AsyncAction
from milvaion_worker.runtime.attempt.admission import Admission
from milvaion_worker.runtime.attempt.arrival import new_attempt
from milvaion_worker.runtime.attempt.machine import Action, Effect, Event
from milvaion_worker.runtime.attempt.progress_log import EMBEDDED_PACE, REMOTE_PACE, ProgressLog
from milvaion_worker.runtime.attempt.publisher import AttemptPublisher
from milvaion_worker.runtime.attempt.reporter import AttemptReporter
from milvaion_worker.runtime.attempt.states import Phase
from milvaion_worker.runtime.checkpoints.checkpoint import Checkpoint
from milvaion_worker.runtime.claims import machine as claims
from milvaion_worker.runtime.claims.client import Answer, Request
from milvaion_worker.runtime.context import WorkerContext
from milvaion_worker.runtime.idempotency.key import IdempotencyKey
from milvaion_worker.transports.interface import Delivery, Stage

_WHY_KILLED = "its place in a limit was about to lapse"


class Runner:
    """It belongs to the worker, and outlives the connection that brought its delivery."""

    _heartbeat: asyncio.Future[bool]

    def __init__(
        self, delivery: Delivery, context: WorkerContext, on_settled: Callable[["Runner"], None]
    ) -> None:
        self.delivery = delivery
        self._message = message = delivery.message
        self._context = context
        self._on_settled = on_settled
        self._loop = asyncio.get_running_loop()
        self._job = context.app.find(message.job.name)
        self.received_at = self._loop.time()
        self._run_options = read_options(message.job.raw_data)
        self.state = new_attempt(delivery, self._job, self._run_options, context, self.received_at)
        self._reporter = AttemptReporter(
            self.state.job_name,
            message,
            context.shipper,
            context.logger,
            context.listeners,
            logs_tracebacks=context.app.options.log_tracebacks,
        )
        given_key = self._run_options.idempotency_key
        key = IdempotencyKey(given_key, message, context) if given_key else None
        self.admission = Admission(delivery, self._job, key, context, self._reporter, self.post)
        self._checkpoint = Checkpoint(
            delivery, context, self.state.claim, self._reporter.checkpoint_problem
        )
        pace = REMOTE_PACE if self.state.is_scheduler_remote else EMBEDDED_PACE
        self.progress = ProgressLog(self._reporter.on_log, pace)
        self._publisher = AttemptPublisher(delivery, key, self._checkpoint, context)
        self._events: deque[Event] = deque()
        self._is_busy = False
        self._timer: asyncio.TimerHandle | None = None
        self._actions = Actions()
        self._stop: asyncio.Future[AbortReason] = self._loop.create_future()

    def post(self, event: Event) -> None:
        """An event that an effect causes waits until all the effects of that step are performed."""
        self._events.append(event)
        while self._events and not self._is_busy:
            self._is_busy = True
            try:
                self._step(event := self._events.popleft())
            except Exception as error:
                if isinstance(event, machine.Errored):
                    raise
                self._on_error(error)
            finally:
                self._is_busy = self.state.phase is Phase.SETTLED

    def close(self) -> None:
        self._is_busy = True
        self._withdraw()
        self.admission.close()
        self._checkpoint.close()
        if self._timer:
            self._timer.cancel()

    def _step(self, event: Event) -> None:
        if (paused_until := self._context.pauses.check()) != self.state.paused_until:
            self.state = replace(self.state, paused_until=paused_until)
        self.state, effects = machine.step(self.state, event, self._loop.time())
        self._checkpoint.claim = self.state.claim
        for effect in effects:
            try:
                self._perform(effect)
            except Exception as error:
                self._on_error(error)
        if self.state.phase is Phase.SETTLED:
            self.close()
            self._on_settled(self)
            return
        wake_at = machine.next_timer(self.state)
        if wake_at < (self._timer.when() if self._timer else inf):
            if self._timer:
                self._timer.cancel()
            self._timer = self._loop.call_at(wake_at, self._on_timer)

    def _perform(self, effect: Effect) -> None:
        context, delivery, publisher = self._context, self.delivery, self._publisher
        state = self.state
        match effect:
            case Stage():
                context.transport.note_stage(delivery, effect)
            case Action.WITHDRAW:
                self._withdraw()
            case Action.CHECK:
                self._begin(self.admission.check)
            case Action.ADMIT:
                self._begin(partial(self._admit, exclusive=state.claim.is_exclusive))
            case Action.RUN:
                publisher.started_at = context.wall_clock()
                self._begin(self._run)
            case Action.ANNOUNCE_DRAIN:
                self._checkpoint.drain()
            case Action.ABORT:
                self._stop.set_result(state.stop_reason or "shutdown")
            case Action.KILL:
                self.admission.reservation.kill(_WHY_KILLED)
            case Action.SEND_HEARTBEAT:
                self._send_heartbeat()
            case Action.WITHDRAW_HEARTBEAT:
                self._heartbeat.cancel()
            case Action.DECIDE if isinstance(state.outcome, Completed):
                context.completions.add(partial(self._decide_in_turn, context.slots.is_idle))
            case Action.DECIDE:
                self._decide(context.slots.is_idle)
            case Action.REPORT:
                self._begin(partial(publisher.report, state, has_logged=self._reporter.has_logged))
            case Action.SEND_DEAD_LETTER:
                self._begin(partial(publisher.send_dead_letter, state))
            case Action.ACK:
                self._begin(partial(publisher.ack, state))
            case Action.DROP:
                self._begin(delivery.ack)
                self._reporter.dropped(has_run=state.outcome is not None)
            case Action.RETURN:
                self._begin(partial(publisher.give_back, state, self.admission.held_since))
            case claims.Ask(verb, _, risk):
                on_answer = partial(self._on_answer, effect)
                context.claims.ask(Request(delivery.identity.key, verb, risk, on_answer))
            case claims.RememberDone(is_in_redis):
                context.claims.remember_done(delivery.identity.key, is_in_redis=is_in_redis)
            case _:
                assert_never(effect)

    async def _admit(self, *, exclusive: bool) -> None:
        await self._checkpoint.wait_for_redis()
        self._checkpoint.begin_loading()
        await self.admission.admit(exclusive=exclusive)
        await self._checkpoint.finish_loading()

    async def _run(self) -> Event:
        delivery, message, job = self.delivery, self._message, cast(Job, self._job)
        request = RunRequest(
            job.name,
            message.occurrence_id,
            message.retry_count,
            delivery.body.decode("utf-8-sig"),
            delivery.headers,
            self._checkpoint.text,
        )
        is_redelivered = delivery.identity.is_redelivered or self.state.claim.is_contested
        self._reporter.started(is_redelivered=is_redelivered)
        self._checkpoint.start(self.admission.reservation.announce_drain)
        try:
            outcome = await self.admission.run(request, self._on_item, self._stop)
        finally:
            self.progress.flush()
        if not isinstance(outcome, Completed):
            await self._checkpoint.flush()  # Now, since the claim ends when the message goes back.
        return machine.Ended(outcome)

    def _on_item(self, item: LogItem) -> None:
        if isinstance(item, Note) and item.topic == HANDLER_CALLED:
            self.admission.note_handler_called()
        elif isinstance(item, CheckpointSaved):
            self._checkpoint.save(item)
        elif isinstance(item, ProgressMade):
            self.progress.put(item)
        else:
            self._reporter.on_log(item)

    def _send_heartbeat(self) -> None:
        def on_sent(sent: asyncio.Future[bool]) -> None:
            if not sent.cancelled() and isinstance(error := sent.exception(), Exception):
                return self._on_error(error)
            is_confirmed = not sent.cancelled() and sent.result()
            return self.post(machine.HeartbeatSent(is_confirmed, had_start=with_start))

        with_start = self.state.is_start_unconfirmed
        self._heartbeat = self._publisher.send_heartbeat(with_start=with_start)
        self._heartbeat.add_done_callback(on_sent)

    def _decide_in_turn(self, is_worker_idle: bool) -> None:
        if isinstance(self.state.outcome, Completed):  # An internal error may have come meanwhile.
            try:
                self._decide(is_worker_idle)
            except Exception as error:
                self._on_error(error)

    def _decide(self, is_worker_idle: bool) -> None:
        context, state, message = self._context, self.state, self._message
        assert state.outcome, "The machine decides only on an outcome."
        job = None if state.errors else self._job
        policy = job.policy.with_attempts(self._run_options.max_attempts) if job else RetryPolicy()
        decision = decide(
            state.outcome, message.retry_count, policy, signalled=context.is_signalled
        )
        has_just_run = self._publisher.started_at is not None and not self._reporter.has_finished
        # An earlier error may lie in the reporter, and the status matters more.
        with suppress(Exception) if state.errors else nullcontext():
            self._reporter.finished(
                state.outcome, decision, state.duration if has_just_run else 0.0
            )
        if has_just_run and is_worker_idle:
            context.listeners.emit(WorkerIdle)
        if isinstance(decision, RunAgain):
            self._checkpoint.outlast(decision.delay)
            context.shipper.flush()
        transport = context.transport
        self.post(
            machine.Decided(decision, not transport.connection.is_up, transport.holds_retries)
        )

    def _begin(self, action: AsyncAction) -> None:
        self._actions.begin(action, self.post, self._on_error)

    def _withdraw(self) -> None:
        task = self._actions.cancel()
        state = self.state
        is_over = state.phase in (Phase.DECIDING, Phase.REPORT_HELD)
        self.admission.release(task, back_in=None if is_over else max(0, state.due_at - state.now))

    def _on_answer(self, ask: claims.Ask, answer: Answer | None) -> None:
        self.post(claims.Answered(ask, answer))

    def _on_timer(self) -> None:
        self._timer = None
        self.post(claims.Signal.TIMER)

    def _on_error(self, error: Exception) -> None:
        self._reporter.internal_error(error)
        self.post(machine.Errored(error))
