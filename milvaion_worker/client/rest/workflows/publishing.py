"""Makes one declared workflow the current version in Milvaion, whatever runs are under way."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from milvaion_worker.client.rest.api import Api
from milvaion_worker.client.rest.changes import Change
from milvaion_worker.client.rest.shapes import WorkflowDetails
from milvaion_worker.client.rest.workflows.api import WorkflowIsBusy, fields_of
from milvaion_worker.client.rest.workflows.cron import CronHandover
from milvaion_worker.client.rest.workflows.names import label_of
from milvaion_worker.client.rest.workflows.pruning import remove_if_idle
from milvaion_worker.client.rest.workflows.standing import ensure_standing, find_standing
from milvaion_worker.client.rest.workflows.versions import Catalogue, Version, Versions
from milvaion_worker.errors import UnavailableError
from milvaion_worker.jobs.workflows.graph import Graph, JobName, meaning_of

_SET_BY_UPDATE = ("dataMappings", "nodeConfigJson", "positionX", "positionY")
"""The first two need the steps' ids. The positions make sure that the update raises `version`."""


class Publication:
    """Any number of replicas can run one, and any step of it can fail and be tried again."""

    def __init__(self, api: Api, worker_id: str, graph: Graph) -> None:
        self._api = api
        self._worker_id = worker_id
        self._catalogue = Catalogue(api.workflows, worker_id)
        self._graph = graph
        self._digest = graph.digest
        self._cron = CronHandover(api, self._digest, graph.cron, self._versions)
        self._number = 0
        """Of the version that this replica has last tried to publish."""
        self._has_published = False

    async def plan(self) -> list[Change]:
        versions = await self._versions()
        if reason := await self._why_outdated(versions.current):
            return [Change("create", self._label(versions.next_number)["name"], reason)]
        return [move.change for move in self._cron.plan(versions)]

    async def run(self, on_change: Callable[[Change], object]) -> None:
        versions = await self._versions()
        # A replica that is still trying must not take the place of a later deploy's version.
        is_done = self._has_published or self._was_current_in(versions)
        if not is_done and (reason := await self._why_outdated(versions.current)):
            versions = await self._publish(versions, reason, on_change)
            if not self._was_current_in(versions):
                raise UnavailableError(f"Another sync of {self._graph.name} got in the way.")
        self._has_published = True
        if (current := versions.current) and current.digest == self._digest:
            await self._remove_extra_copies(versions, current, on_change)
        await self._cron.run(versions, on_change)

    def _was_current_in(self, versions: Versions) -> bool:
        """Of two graphs with one number, neither is known to be later, so the loser tries again."""
        ours = [v for v in versions.copies_of(self._number, self._digest) if v.row.is_published]
        current = versions.current
        return bool(ours and current and (current in ours or current.number > self._number))

    async def _versions(self) -> Versions:
        return await self._catalogue.versions_of(self._graph.name)

    def _label(self, number: int) -> dict[str, Any]:
        return label_of(self._worker_id, self._graph.name, number, self._digest)

    async def _why_outdated(self, current: Version | None) -> str | None:
        if not current:
            return "new"
        if current.digest != self._digest:
            return "its declaration has changed"
        stored = await self._details(current)
        if step_ids := self._step_ids(stored):
            standing = await find_standing(self._api, self._worker_id, self._graph)
            used = {step.job_id for step in stored.steps}
            job_ids = {
                job: next((each for each in copies if each in used), "")
                for job, copies in standing.items()
            }
            if meaning_of(self._graph.fields(step_ids, job_ids)) == meaning_of(fields_of(stored)):
                return None
        return "it was edited in Milvaion, or a job of it has changed"

    async def _publish(
        self, versions: Versions, reason: str, on_change: Callable[[Change], object]
    ) -> Versions:
        """It takes two calls, since only a saved step has the id that mappings need."""
        self._number = number = versions.next_number
        job_ids = await ensure_standing(self._api, self._worker_id, self._graph)
        # As with a schedule, an operator's pause survives a deploy.
        is_active = versions.current.row.is_active if versions.current else True
        if not versions.copies_of(number, self._digest):
            await self._api.workflows.create(self._draft(number, job_ids))
            versions = await self._versions()
        copies = versions.copies_of(number, self._digest)
        if copies and not copies[0].row.is_published:
            await self._finish(copies[0], job_ids, is_active=is_active)
            on_change(Change("create", copies[0].title, reason))
            versions = await self._versions()
        return versions

    def _draft(self, number: int, job_ids: dict[JobName, str]) -> dict[str, Any]:
        temporary_ids = {node.name: f"step-{n}" for n, node in enumerate(self._graph.nodes)}
        fields = self._graph.fields(temporary_ids, job_ids)
        for step in fields["steps"]:
            step |= dict.fromkeys(_SET_BY_UPDATE)
        return fields | self._label(number) | {"isActive": False, "cronExpression": None}

    async def _finish(
        self, draft: Version, job_ids: dict[JobName, str], *, is_active: bool
    ) -> None:
        stored = await self._details(draft)
        if stored.is_published:
            return
        if not (step_ids := self._step_ids(stored)):
            await self._api.workflows.delete(draft.id)
            raise UnavailableError(f"{draft.title} was edited during its sync. Sync again.")
        fields = self._graph.fields(step_ids, job_ids)
        changes = {"steps": fields["steps"], "edges": fields["edges"], "isActive": is_active}
        with suppress(WorkflowIsBusy):  # Another replica has finished it.
            await self._api.workflows.update(stored, changes)

    def _step_ids(self, stored: WorkflowDetails) -> dict[str, str] | None:
        """By name, if it has the steps of our graph."""
        ids = {step.step_name or "": step.id for step in stored.steps}
        return ids if ids.keys() == {node.name for node in self._graph.nodes} else None

    async def _remove_extra_copies(
        self, versions: Versions, current: Version, on_change: Callable[[Change], object]
    ) -> None:
        """Only newer ones, or two replicas could each delete the other's.

        A copy that has a run stays until it is pruned, since its caller may want the results.
        """
        for extra in versions.copies_of(current.number, current.digest):
            is_unused = extra.id > current.id and not await self._api.workflows.run_of(extra.id)
            if is_unused and await remove_if_idle(self._api.workflows, extra):
                on_change(Change("delete", extra.title, "a second copy"))

    async def _details(self, version: Version) -> WorkflowDetails:
        if not (stored := await self._api.workflows.get(version.id)):
            raise UnavailableError(f"{version.title} was deleted during the sync.")
        return stored
