"""The part of `milvaion-worker check` that needs no server: could this app's jobs run here."""

import time
from collections.abc import Iterator
from dataclasses import replace

from milvaion_worker.errors import ConfigurationError
from milvaion_worker.execution.fork_safety.hazards import find_fatal_hazards, find_hazards
from milvaion_worker.execution.isolations import MakeExecutor, prepared_executor
from milvaion_worker.execution.resources import find_descriptor_shortage
from milvaion_worker.execution.serving import serving
from milvaion_worker.jobs.registration.app import App
from milvaion_worker.runtime.lifecycle.event_loop import run_on_new_loop
from milvaion_worker.transports.findings import Finding


def inspect(app: App) -> Iterator[Finding]:
    """Call this before an event loop has descriptors and threads of its own, as `run` does."""
    yield from _inspect_limits(app)
    yield from (fatal := [Finding("fail", *hazard) for hazard in find_fatal_hazards(app)])
    yield from (Finding("warn", *hazard) for hazard in find_hazards(app))
    jobs = app.jobs.items()
    spawned = {key: job for key, job in jobs if job.isolation == "spawn" and job.rank is not None}
    if spawned and not fatal:
        yield _inspect_spawning(replace(app, jobs=spawned))


def _inspect_limits(app: App) -> Iterator[Finding]:
    try:
        if shortage := find_descriptor_shortage(app):
            yield Finding("fail", "limits", shortage.text)
    except ConfigurationError as no_slot_fits:
        yield Finding("fail", "limits", str(no_slot_fits))


def _inspect_spawning(app: App) -> Finding:
    async def start_spares(make_executor: MakeExecutor) -> float:
        async with serving(make_executor(app)):
            return time.monotonic() - began

    began = time.monotonic()
    try:
        with prepared_executor(app) as make_executor:
            duration = run_on_new_loop(start_spares(make_executor))
    except (ConfigurationError, RuntimeError) as refusal:
        return Finding("fail", "spawn", str(refusal))
    return Finding("ok", "spawn", f"A new process imported the app, and took {duration:.1f} s")
