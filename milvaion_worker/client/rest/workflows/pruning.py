"""Deletes our workflows that are no longer needed. Their past runs go with them."""

from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from typing import NamedTuple

from milvaion_worker.client.rest.changes import Change
from milvaion_worker.client.rest.shapes import WorkflowDetails
from milvaion_worker.client.rest.workflows.api import WorkflowApi, WorkflowIsBusy
from milvaion_worker.client.rest.workflows.versions import Catalogue, Version, Versions
from milvaion_worker.errors import RefusedError
from milvaion_worker.jobs.registration.app import App


class Removal(NamedTuple):
    version: Version
    reason: str
    is_current: bool = False

    @property
    def change(self) -> Change:
        return Change("delete", self.version.title, self.reason)


async def plan_pruning(api: WorkflowApi, app: App) -> list[Removal]:
    digests = {graph.name.lower(): graph.digest for graph in app.workflows}
    found = await Catalogue(api, app.options.worker_id).all()
    return [each for name in sorted(found) for each in _removals(found[name], digests.get(name))]


async def prune(api: WorkflowApi, removals: list[Removal]) -> AsyncIterator[tuple[Removal, bool]]:
    """Yields each removal, and whether it was made. One with an open run is not."""
    busy: set[str] = set()
    for removal in removals:
        version = removal.version
        # Without the current version, an older one that has to stay would take the triggers.
        is_needed = removal.is_current and version.name.lower() in busy
        is_removed = not is_needed and await remove_if_idle(api, version)
        if not is_removed:
            busy.add(version.name.lower())
            await _stop_firing(api, version)
        yield removal, is_removed


async def remove_if_idle(api: WorkflowApi, version: Version) -> bool:
    """`False` if a run is open, which Milvaion would delete without stopping its steps."""
    if not (stored := await api.get(version.id)):
        return True
    try:
        return await _remove_if_idle(api, stored)
    except RefusedError:
        if await api.get(version.id):
            raise
        return True  # Another process has been quicker.


async def _remove_if_idle(api: WorkflowApi, stored: WorkflowDetails) -> bool:
    if await api.has_open_run(stored.id):
        return False
    if stored.is_active:  # So that no run begins after the last look.
        try:
            await api.update(stored, {"isActive": False})
        except WorkflowIsBusy:
            return False
    if await api.has_open_run(stored.id):
        if stored.is_active:  # Else a rollback would take it for an operator's pause.
            await api.update(stored, {"isActive": True})
        return False
    await api.delete(stored.id)
    return True


async def _stop_firing(api: WorkflowApi, version: Version) -> None:
    if version.row.cron_expression and (stored := await api.get(version.id)):
        with suppress(WorkflowIsBusy):
            await api.update(stored, {"cronExpression": None})


def _removals(versions: Versions, digest: str | None) -> Iterator[Removal]:
    """The app may be older than the deployed one, or not yet synced, so what is current stays."""
    current, declared = versions.current, versions.for_caller(digest)
    for version in sorted(versions.all, key=lambda each: (each is current, each.number)):
        # A sync may still be at work on the current number or a higher one, and on a cron.
        is_in_sync = not current or version.number >= current.number or version.row.cron_expression
        if digest is None:
            yield Removal(version, "no longer declared", is_current=version is current)
        elif not (is_in_sync or version is declared):
            yield Removal(version, "superseded")
