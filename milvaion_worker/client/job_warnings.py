"""Warns a job of calls that work today and do harm later."""

from collections.abc import Iterable
from weakref import WeakKeyDictionary

from milvaion_worker.client.backend import Backend
from milvaion_worker.jobs.registration.target import Target
from milvaion_worker.jobs.running.context import JobContext
from milvaion_worker.jobs.running.current import current_job

_given: WeakKeyDictionary[JobContext, set[str]] = WeakKeyDictionary()


def warn_if_leaving_machine(backend: Backend, target: Target) -> None:
    if (ctx := current_job()) and ctx._clients.local_backend and not backend.is_local:
        _warn_once(
            ctx,
            f"This job runs locally, but dispatches {target.name} through a Client of its own, "
            "which reaches its real server. Use ctx.client, which stays on this machine.",
        )


def warn_if_waiting_for_own_worker(backend: Backend, targets: Iterable[Target]) -> None:
    if not (ctx := current_job()) or backend.is_local != bool(ctx._clients.local_backend):
        return
    options, jobs = ctx._clients.options, ctx._clients.jobs
    names = {job.name.lower() for job in jobs}
    own = (t for t in targets if (t.worker_id or backend.worker_id) in (None, options.worker_id))
    if target := next((each for each in own if each.name.lower() in names), None):
        _warn_once(
            ctx,
            f"This job holds a slot while it waits for {target.name}, which needs a slot of the "
            f"same worker. Once all {options.max_parallel_jobs} slots of each instance wait like "
            "this, they deadlock. Dispatch the next step as a follow-up job, or give the run's "
            "id to a job that raises Defer until the run has ended.",
        )


def _warn_once(ctx: JobContext, text: str) -> None:
    if text not in (given := _given.setdefault(ctx, set())):
        given.add(text)
        ctx.warning(text)
