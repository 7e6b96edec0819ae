"""What an instance is doing now, for `milvaion-worker inspect`. It holds no job data."""

import asyncio
import os
from typing import Literal

from msgspec import Struct

from milvaion_worker.protocol.limits import LONGEST_NAME
from milvaion_worker.runtime.attempt.registry import Attempts
from milvaion_worker.runtime.attempt.runner import Runner
from milvaion_worker.runtime.attempt.states import Phase
from milvaion_worker.runtime.context import WorkerContext

_WITH_PROCESS = (Phase.RUNNING, Phase.STOPPING, Phase.KILLING)

State = Literal["running", "stopping", "stuck", "held", "reporting"]


class Progress(Struct):
    """Without the job's message, which may quote its data."""

    done: int | float
    total: int | float | None


class JobSnapshot(Struct, kw_only=True):
    job_name: str
    occurrence_id: str
    retry_count: int
    state: State
    age: float
    """Seconds since the job started, or else since its wait began."""
    pid: int | None
    progress: Progress | None
    reason: str | None
    stack: str | None


class Snapshot(Struct, kw_only=True):
    worker_id: str
    instance_id: str
    pid: int
    slots: int
    not_ready: str | None
    jobs: list[JobSnapshot]


async def take_snapshot(
    context: WorkerContext, attempts: Attempts, why_unready: str, *, with_stacks: bool
) -> Snapshot:
    """Its jobs are those that have a process, and then the others, each oldest first."""
    asked = [
        runner for runner in (*attempts, *attempts.stuck) if with_stacks and _has_process(runner)
    ]
    stacks = dict(zip(asked, await asyncio.gather(*map(_stack_of, asked)), strict=True))
    jobs = [_describe(each, context, stacks.get(each)) for each in (*attempts, *attempts.stuck)]
    return Snapshot(
        worker_id=context.instance.worker_id,
        instance_id=context.instance.instance_id,
        pid=os.getpid(),
        slots=context.app.options.max_parallel_jobs,
        not_ready=why_unready or None,
        jobs=sorted(jobs, key=lambda job: (job.pid is None, -job.age)),
    )


def _has_process(runner: Runner) -> bool:
    stuck = runner.admission.stuck
    return runner.state.phase in _WITH_PROCESS or bool(stuck and not stuck.done())


async def _stack_of(runner: Runner) -> str | None:
    return await runner.admission.reservation.stack() if _has_process(runner) else None


def _describe(runner: Runner, context: WorkerContext, stack: str | None) -> JobSnapshot:
    message, now = runner.delivery.message, asyncio.get_running_loop().time()
    state, reason = _state_of(runner, context, now)
    age = now - runner.received_at
    if runner.state.claim.started_at <= now:
        age = now - runner.state.claim.started_at
    elif message.held_since:  # It has waited in the broker, too.
        age = max(age, context.wall_clock() - message.held_since)
    has_process, progress = _has_process(runner), runner.progress.newest
    return JobSnapshot(
        job_name=runner.state.job_name[:LONGEST_NAME],
        occurrence_id=message.occurrence_id,
        retry_count=message.retry_count,
        state=state,
        age=round(age, 3),
        pid=runner.admission.reservation.pid if has_process else None,
        progress=Progress(progress.done, progress.total) if progress else None,
        reason=reason,
        stack=stack if has_process else None,
    )


def _state_of(runner: Runner, context: WorkerContext, now: float) -> tuple[State, str | None]:
    attempt = runner.state
    match attempt.phase:
        case Phase.RUNNING:
            return "running", None
        case Phase.STOPPING | Phase.KILLING:
            return "stopping", f"was told to stop ({attempt.stop_reason})"
        case Phase.SETTLED:
            return "stuck", f"ignored the request to stop ({attempt.stop_reason}), and keeps a slot"
        case Phase.BEHIND_DUPLICATE:
            return "held", "waits behind another copy of its message"
        case Phase.SCHEDULED | Phase.RETRY_WAIT:
            return "held", f"is due in {max(0, attempt.due_at - now):.0f} s"
        case Phase.CLAIMING:
            return "held", "waits until it is certain that no other instance is running it"
        case Phase.CHECKING | Phase.LIMITED | Phase.WAITING_FOR_SLOT:
            return "held", runner.admission.why_waiting()
        case Phase.RETURN_HELD | Phase.RETURNING:
            return "held", "is about to go back to the queue"
    broker = context.transport.connection
    return "reporting", None if broker.is_up else f"waits for a connection to {broker.service}"
