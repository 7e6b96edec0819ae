"""The state in which an attempt begins."""

from math import inf

from milvaion_worker.jobs.registration.app import Job
from milvaion_worker.options import seconds
from milvaion_worker.protocol.payload import RunOptions
from milvaion_worker.runtime.attempt.states import Attempt
from milvaion_worker.runtime.claims import machine as claims
from milvaion_worker.runtime.context import WorkerContext
from milvaion_worker.transports.hops import is_due_before_its_heartbeat
from milvaion_worker.transports.interface import Delivery

_BEATS_PER_ZOMBIE_TIMEOUT = 3
_FIRST_BEAT_AFTER = 0.05  # A retry that starts at once needs no heartbeat before its start.


def new_attempt(
    delivery: Delivery, job: Job | None, run: RunOptions, context: WorkerContext, now: float
) -> Attempt:
    message, identity, options = delivery.message, delivery.identity, context.app.options
    to_loop_time = now - context.wall_clock()
    timeout, zombie_timeout = message.job.execution_timeout, message.job.zombie_timeout or inf
    take_at = identity.handed_over_at + claims.HANDOVER_TIME + to_loop_time
    may_have_started = message.follows_attempt or identity.is_redelivered
    expires_at = None if may_have_started else run.expires_at
    return Attempt(
        job_name=job.name if job else message.job.name,
        is_known=job is not None,
        needs_check=bool(job and (job.limits or run.idempotency_key)),
        timeout=job.timeout if job and timeout is None else timeout or 0,
        heartbeat_interval=min(
            seconds(options.job_heartbeat_interval), zombie_timeout / _BEATS_PER_ZOMBIE_TIMEOUT
        ),
        is_shown_running=bool(message.retry_count or message.not_before or message.held_since),
        was_held=message.held_since is not None,
        is_wait_quiet=is_due_before_its_heartbeat(message, options, context.wall_clock()),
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
