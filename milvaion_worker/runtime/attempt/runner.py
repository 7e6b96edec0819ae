"""Feeds one attempt's state machine with events, and performs its effects."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, closing, nullcontext, suppress
from functools import cached_property, partial
from math import inf
from typing import assert_never, cast

from msgspec.structs import replace

from milvaion_worker.errors import AbortReason
from milvaion_worker.events import WorkerIdle
from milvaion_worker.execution.interface import Reservation
from milvaion_worker.jobs.registration.app import Job
from milvaion_worker.jobs.running.invoker import RunRequest
from milvaion_worker.options import seconds
from milvaion_worker.protocol import outgoing
from milvaion_worker.protocol.payload import RunOptions, read_options
from milvaion_worker.protocol.policy import (
    DeadLetter,
    Finish,
    Requeue,
    RetryPolicy,
    RunAgain,
    decide,
)
from milvaion_worker.runtime.attempt import machine
from milvaion_worker.runtime.attempt.machine import Action, Effect, Event, Signal
from milvaion_worker.runtime.attempt.reporter import AttemptReporter
from milvaion_worker.runtime.attempt.states import Attempt, Phase
from milvaion_worker.runtime.claims import machine as claims
from milvaion_worker.runtime.claims.client import Answer, Request
from milvaion_worker.runtime.context import WorkerContext
from milvaion_worker.transports.interface import Delivery, Stage

_BEATS_PER_ZOMBIE_TIMEOUT = 3
_FIRST_BEAT_AFTER = 0.05  # A retry that starts at once needs no heartbeat before its start.
_TIME_FOR_LOGS = 5.0


class Runner:
    """It belongs to the worker, and outlives the connection that brought its delivery."""

    _reservation: Reservation
    _heartbeat: asyncio.Future[bool]
    _logs_sent: asyncio.Future[bool] | None = None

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
        may_have_started = message.follows_attempt or delivery.identity.is_redelivered
        expires_at = None if may_have_started else self._run_options.expires_at
        self.state = _new_attempt(delivery, self._job, context, self.received_at, expires_at)
        self._reporter = AttemptReporter(
            self.state.job_name, message, context.shipper, context.logger, context.listeners
        )
        self._events: deque[Event] = deque()
        self._is_busy = False
        self._timer: asyncio.TimerHandle | None = None
        self._task: asyncio.Task[None] | None = None
        self._admission: ExitStack | None = None
        self._stop: asyncio.Future[AbortReason] = self._loop.create_future()
        self._started_at: float | None = None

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
        if self._timer:
            self._timer.cancel()

    @cached_property
    def _run_options(self) -> RunOptions:
        return read_options(self._message.job.raw_data)

    def _step(self, event: Event) -> None:
        state = replace(self.state, paused_until=self._context.pauses.check())
        self.state, effects = machine.step(state, event, self._loop.time())
        for effect in effects:
            try:
                self._perform(effect)
            except Exception as error:
                self._on_error(error)
        wake_at = machine.next_timer(self.state)
        if self.state.phase is Phase.SETTLED:
            self.close()
            self._on_settled(self)
        elif wake_at < (self._timer.when() if self._timer else inf):
            if self._timer:
                self._timer.cancel()
            self._timer = self._loop.call_at(wake_at, self._on_timer)

    def _perform(self, effect: Effect) -> None:
        context, delivery, state = self._context, self.delivery, self.state
        match effect:
            case Stage():
                context.transport.note_stage(delivery, effect)
            case Action.WITHDRAW:
                self._withdraw()
            case Action.ADMIT:
                self._begin(self._admit)
            case Action.RUN:
                self._started_at = context.wall_clock()
                self._begin(self._run)
            case Action.ABORT:
                self._stop.set_result(state.stop_reason or "shutdown")
            case Action.SEND_HEARTBEAT:
                self._send_heartbeat()
            case Action.WITHDRAW_HEARTBEAT:
                self._heartbeat.cancel()
            case Action.DECIDE:
                self._decide()
            case Action.REPORT:
                self._begin(self._report)
            case Action.SEND_DEAD_LETTER:
                self._begin(self._send_dead_letter)
            case Action.ACK:
                self._begin(self._ack)
            case Action.DROP:
                self._begin(delivery.ack)
                self._reporter.dropped(has_run=state.outcome is not None)
            case Action.RETURN:
                is_requeue = isinstance(state.decision, Requeue)
                self._begin(delivery.requeue if is_requeue else delivery.hand_back)
            case claims.Ask(verb, _, risk):
                on_answer = partial(self._on_answer, effect)
                context.claims.ask(Request(delivery.identity.key, verb, risk, on_answer))
            case claims.RememberDone(is_in_redis):
                context.claims.remember_done(delivery.identity.key, is_in_redis=is_in_redis)
            case _:
                assert_never(effect)

    async def _admit(self) -> None:
        """Acquire, in this order, all that a job needs in order to start."""
        context, job = self._context, cast(Job, self._job)
        if turn := context.transport.request_turn(self.delivery):
            await asyncio.shield(turn)
        grant = context.slots.request(job, exclusive=self.state.claim.is_exclusive)
        self._admission = admission = ExitStack()
        admission.callback(context.slots.leave, job, grant)
        await asyncio.shield(grant)
        self._reservation = admission.enter_context(closing(context.executor.reserve(job)))
        await asyncio.shield(self._reservation.ready)

    async def _run(self) -> Event:
        delivery, message, job = self.delivery, self._message, cast(Job, self._job)
        body = delivery.body.decode("utf-8-sig")
        request = RunRequest(
            job.name, message.occurrence_id, message.retry_count, body, delivery.headers
        )
        is_redelivered = delivery.identity.is_redelivered or self.state.claim.is_contested
        self._reporter.started(is_redelivered=is_redelivered)
        outcome = await self._reservation.run(request, self._reporter.on_log, self._stop)
        if stuck := self._reservation.still_running():
            self._context.slots.block(job, until=stuck)
        return machine.Ended(outcome)

    def _send_heartbeat(self) -> None:
        def on_sent(sent: asyncio.Future[bool]) -> None:
            if not sent.cancelled() and isinstance(error := sent.exception(), Exception):
                return self._on_error(error)
            is_confirmed = not sent.cancelled() and sent.result()
            return self.post(machine.HeartbeatSent(is_confirmed, had_start=bool(start)))

        start = self._started_at if self.state.is_start_unconfirmed else None
        status = outgoing.running(self._context.instance, self._message, start)
        self._heartbeat = self._context.transport.send(status)
        self._heartbeat.add_done_callback(on_sent)

    def _decide(self) -> None:
        context, state, message = self._context, self.state, self._message
        assert state.outcome, "The machine decides only on an outcome."
        job = None if state.errors else self._job
        policy = job.policy.with_attempts(self._run_options.max_attempts) if job else RetryPolicy()
        decision = decide(
            state.outcome, message.retry_count, policy, signalled=context.is_signalled
        )
        has_just_run = self._started_at is not None and not self._reporter.has_finished
        # An earlier error may lie in the reporter, and the status matters more.
        with suppress(Exception) if state.errors else nullcontext():
            self._reporter.finished(
                state.outcome, decision, state.duration if has_just_run else 0.0
            )
        if has_just_run and context.slots.is_idle:
            context.listeners.emit(WorkerIdle)
        if isinstance(decision, RunAgain):
            context.shipper.flush()
        transport = context.transport
        self.post(
            machine.Decided(decision, not transport.connection.is_up, transport.holds_retries)
        )

    async def _report(self) -> None:
        context, state, message = self._context, self.state, self._message
        if isinstance(again := state.decision, RunAgain):
            wait = state.due_at - self._loop.time()
            not_before = None if state.holds_retry and wait <= 0 else context.wall_clock() + wait
            headers = outgoing.retry_headers(
                message.occurrence_id, again.retry_count, again.max_retries, not_before=not_before
            )
            await self.delivery.publish_retry(headers)
        elif isinstance(finish := state.decision, Finish):
            self._logs_sent = context.shipper.flush() if self._reporter.has_logged else None
            started_at = self._started_at or context.wall_clock()
            await context.transport.send(
                outgoing.final_status(context.instance, message, finish, started_at, state.duration)
            )

    async def _send_dead_letter(self) -> None:
        transport, letter = self._context.transport, cast(DeadLetter, self.state.dead_letter)
        await transport.send(
            outgoing.dead_letter(self._message, letter, transport.max_message_bytes)
        )

    async def _ack(self) -> None:
        if self._logs_sent and not self._logs_sent.done():
            await asyncio.wait((self._logs_sent,), timeout=_TIME_FOR_LOGS)
        await self.delivery.ack()

    def _begin(self, action: Callable[[], Awaitable[Event | None]]) -> None:
        self._task = self._loop.create_task(self._await_and_post(action))

    async def _await_and_post(self, action: Callable[[], Awaitable[Event | None]]) -> None:
        """Posting from a done callback would hold the job's slot for another turn of the loop."""
        try:
            event = await action() or Signal.FINISHED
        except Exception as error:
            self._on_error(error)
        else:
            if self._task is asyncio.current_task():
                self._task = None
                self.post(event)

    def _withdraw(self) -> None:
        task, admission = self._task, self._admission
        self._task = self._admission = None
        if task:
            task.cancel()
        if admission and task and not task.done():
            task.add_done_callback(lambda _: admission.close())  # The task may be using a process.
        elif admission:
            admission.close()

    def _on_answer(self, ask: claims.Ask, answer: Answer | None) -> None:
        self.post(claims.Answered(ask, answer))

    def _on_timer(self) -> None:
        self._timer = None
        self.post(claims.Signal.TIMER)

    def _on_error(self, error: Exception) -> None:
        self._reporter.internal_error(error)
        self.post(machine.Errored(error))


def _new_attempt(
    delivery: Delivery,
    job: Job | None,
    context: WorkerContext,
    now: float,
    expires_at: float | None,
) -> Attempt:
    message, identity, options = delivery.message, delivery.identity, context.app.options
    to_loop_time = now - context.wall_clock()
    timeout, zombie_timeout = message.job.execution_timeout, message.job.zombie_timeout or inf
    take_at = identity.handed_over_at + claims.HANDOVER_TIME + to_loop_time
    return Attempt(
        job_name=job.name if job else message.job.name,
        is_known=job is not None,
        timeout=job.timeout if job and timeout is None else timeout or 0,
        heartbeat_interval=min(
            seconds(options.job_heartbeat_interval), zombie_timeout / _BEATS_PER_ZOMBIE_TIMEOUT
        ),
        is_retry=bool(message.retry_count or message.not_before),
        is_later_attempt=identity.is_later_attempt,
        is_scheduler_remote=context.transport.is_scheduler_remote,
        key_reused_until=identity.key_reused_until + to_loop_time,
        due_at=(message.not_before or 0) + to_loop_time,
        expires_at=inf if expires_at is None else expires_at + to_loop_time,
        beat_at=max(now + _FIRST_BEAT_AFTER, take_at),
        claim=claims.Claim(
            lease=seconds(options.claim_timeout),
            max_crashes=options.max_crashes,
            take_at=take_at if identity.may_be_duplicate else None,
            has_hopped=identity.has_hopped,
        ),
        now=now,
    )
