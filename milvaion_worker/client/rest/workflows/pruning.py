"""Deletes our workflows that are no longer needed. Their past runs go with them."""

from collections.abc import Iterator
from typing import NamedTuple

from milvaion_worker.client.rest.changes import Change
from milvaion_worker.client.rest.workflows.api import WorkflowApi
from milvaion_worker.client.rest.workflows.versions import Catalogue, Version, Versions
from milvaion_worker.errors import RefusedError
from milvaion_worker.jobs.registration.app import App


class Removal(NamedTuple):
    version: Version
    reason: str

    @property
    def change(self) -> Change:
        return Change("delete", self.version.title, self.reason)


async def plan_pruning(api: WorkflowApi, app: App) -> list[Removal]:
    digests = {graph.name.lower(): graph.digest for graph in app.workflows}
    found = await Catalogue(api, app.options.worker_id).all()
    return [each for name in sorted(found) for each in _removals(found[name], digests.get(name))]


async def remove_if_idle(api: WorkflowApi, version: Version) -> bool:
    """`False` if a run is open, which Milvaion would delete without stopping its steps."""
    if not (stored := await api.get(version.id)):
        return True
    is_busy = await api.has_open_run(version.id)
    try:
        if is_busy and stored.cron_expression:  # Or it might never be idle.
            await api.update(stored, {"cronExpression": None})
        if not is_busy and stored.is_active:  # So that no run begins after the last look.
            await api.update(stored, {"isActive": False})
    except RefusedError:
        if is_busy or await api.has_open_run(version.id):
            return False
        raise
    if is_busy:
        return False
    if await api.has_open_run(version.id):
        if stored.is_active:  # Else a rollback would take it for an operator's pause.
            await api.update(stored, {"isActive": True})
        return False
    await api.delete(version.id)
    return True


def _removals(versions: Versions, digest: str | None) -> Iterator[Removal]:
    """The app may be older than the deployed one, or not yet synced, so what is current stays."""
    current = versions.current
    for version in reversed(versions.all):
        is_in_use = version in (current, versions.for_caller(digest))
        # A sync is still at work on a higher number, and on a cron that has not moved.
        is_in_sync = not current or version.number > current.number or version.row.cron_expression
        if digest is None:
            yield Removal(version, "no longer declared")
        elif not (is_in_use or is_in_sync):
            yield Removal(version, "superseded")
