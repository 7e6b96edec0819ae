"""Makes one declared workflow the current version in Milvaion, whatever runs are under way."""

from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from milvaion_worker.client.rest.api import Api
from milvaion_worker.client.rest.changes import Change
from milvaion_worker.client.rest.definitions import Definitions
from milvaion_worker.client.rest.shapes import WorkflowDetails
from milvaion_worker.client.rest.workflows.api import fields_of
from milvaion_worker.client.rest.workflows.names import label_of
from milvaion_worker.client.rest.workflows.pruning import remove_if_idle
from milvaion_worker.client.rest.workflows.versions import Catalogue, Version, Versions
from milvaion_worker.errors import RefusedError, UnavailableError
from milvaion_worker.jobs.workflows.graph import Graph, JobName, meaning_of
from milvaion_worker.protocol.text import parse_time

_SET_BY_UPDATE = ("dataMappings", "nodeConfigJson", "positionX", "positionY")
"""The first two need the steps' ids. The positions make sure that the update raises `version`."""
_CRON_LOOKS_BACK = 15.0
"""A new cron also fires for a time in the last two passes of the engine, which take 10 s."""
_BUSY = "Cannot update steps while there are active workflow runs"


class CronIsWaiting(RefusedError):
    """A server from before July 2026 moves a cron only between runs."""

    longest_pause = 3.0
    """Before the next try, since the gaps between runs may be short."""


class Publication:
    """Any number of replicas can run one, and any step of it can fail and be tried again."""

    def __init__(self, api: Api, worker_id: str, graph: Graph) -> None:
        self._api = api
        self._worker_id = worker_id
        self._catalogue = Catalogue(api.workflows, worker_id)
        self._graph = graph
        self._digest = graph.digest
        self._was_current = False
        """A replica that is still trying must not take the place of a later deploy's version."""

    async def plan(self) -> list[Change]:
        versions = await self._versions()
        if reason := await self._why_outdated(versions.current):
            return [Change("create", self._label(versions.next_number)["name"], reason)]
        assert versions.current
        return [_cron_change(*move) for move in self._cron_moves(versions, versions.current)]

    async def run(self, tell: Callable[[Change], object]) -> None:
        versions = await self._versions()
        if not self._was_current and (reason := await self._why_outdated(versions.current)):
            versions = await self._publish(versions, reason, tell)
        self._was_current = True
        if (current := versions.current) and current.digest == self._digest:
            await self._remove_spares(versions, current, tell)
            await self._move_cron(versions, current, tell)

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
        step_ids = {step.step_name or "": step.id for step in stored.steps}
        if step_ids.keys() == {node.name for node in self._graph.nodes}:
            used = {step.job_id for step in stored.steps}
            job_ids = {
                job: next((each for each in copies if each in used), "")
                for job, copies in (await self._standing_ids()).items()
            }
            if meaning_of(self._graph.fields(step_ids, job_ids)) == meaning_of(fields_of(stored)):
                return None
        return "it was edited in Milvaion, or a job of it was deleted"

    async def _publish(
        self, versions: Versions, reason: str, tell: Callable[[Change], object]
    ) -> Versions:
        """It takes two calls, since only a saved step has the id that mappings need."""
        number, job_ids = versions.next_number, await self._job_ids()
        # As with a schedule, an operator's pause survives a deploy.
        is_active = versions.current.row.is_active if versions.current else True
        if not versions.copies_of(number, self._digest):
            await self._api.workflows.create(self._draft(number, job_ids))
            versions = await self._versions()
        copies = versions.copies_of(number, self._digest)
        if copies and not copies[0].is_finished:
            await self._finish(copies[0], job_ids, is_active=is_active)
            tell(Change("create", copies[0].title, reason))
            versions = await self._versions()
        # A higher number is that of a later deploy. With the same, neither is known to be later.
        current = versions.current
        if not current or (
            current.number <= number and current not in versions.copies_of(number, self._digest)
        ):
            raise UnavailableError(f"Another sync of {self._graph.name} got in the way.")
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
        if stored.is_active or stored.version > 1:
            return
        fields = self._graph.fields(
            {step.step_name or "": step.id for step in stored.steps}, job_ids
        )
        changes = {"steps": fields["steps"], "edges": fields["edges"], "isActive": is_active}
        try:
            await self._api.workflows.update(stored, changes)
        except RefusedError as refusal:
            if not str(refusal).startswith(_BUSY):  # Else another replica has finished it.
                raise

    async def _remove_spares(
        self, versions: Versions, current: Version, tell: Callable[[Change], object]
    ) -> None:
        """Only newer ones, or two replicas could each delete the other's.

        A copy that has a run stays until it is pruned, since its caller may want the results.
        """
        for spare in versions.copies_of(current.number, current.digest):
            if spare.id > current.id and not await self._api.workflows.run_of(spare.id):
                with suppress(RefusedError):  # Another replica has been quicker.
                    if await remove_if_idle(self._api.workflows, spare):
                        tell(Change("delete", spare.title, "a second copy"))

    def _cron_moves(self, versions: Versions, current: Version) -> list[tuple[Version, str | None]]:
        """The others lose theirs first, or two versions would fire."""
        wanted = [(each, None) for each in versions.all if each is not current]
        moves = [*wanted, (current, self._graph.cron)]
        return [(each, cron) for each, cron in moves if (each.row.cron_expression or None) != cron]

    async def _move_cron(
        self, versions: Versions, current: Version, tell: Callable[[Change], object]
    ) -> None:
        for version, cron in self._cron_moves(versions, current):
            if cron:
                await self._outwait_firings([each for each in versions.all if each is not current])
                if (latest := (await self._versions()).current) and latest.id != current.id:
                    return
            if not (stored := await self._api.workflows.get(version.id)):
                continue
            try:
                await self._api.workflows.update(stored, {"cronExpression": cron})
            except RefusedError as refusal:
                if not str(refusal).startswith(_BUSY):
                    raise
                raise CronIsWaiting(
                    f"{current.title} takes triggers. Its cron moves once {version.title} has no "
                    "open run, since this server updates no workflow before that."
                ) from None
            tell(_cron_change(version, cron))

    async def _outwait_firings(self, others: list[Version]) -> None:
        for other in others:
            stored = await self._api.workflows.get(other.id)
            if fired_at := parse_time(stored and stored.last_scheduled_run_at):
                left = _CRON_LOOKS_BACK - (datetime.now(UTC) - fired_at).total_seconds()
                await self._api.pool.sleep(min(max(left, 0), _CRON_LOOKS_BACK))

    async def _details(self, version: Version) -> WorkflowDetails:
        if not (stored := await self._api.workflows.get(version.id)):
            raise UnavailableError(f"{version.title} was deleted during the sync.")
        return stored

    async def _standing_ids(self) -> dict[JobName, list[str]]:
        """The ids of each job's standing definitions, oldest first."""
        jobs = set(self._graph.tasks.values())
        rows = {
            owner: await self._api.jobs_named_from(self._definitions(owner).prefix("dispatch"))
            for owner in {job.worker_id for job in jobs}
        }
        return {
            job: [
                r.id for r in rows[job.worker_id] if (r.job_type or "").lower() == job.name.lower()
            ]
            for job in jobs
        }

    async def _job_ids(self) -> dict[JobName, str]:
        async with self._api.pool.lock("definitions"):  # The sync of schedules creates them too.
            return {
                job: copies[0] if copies else await self._create_standing(job)
                for job, copies in (await self._standing_ids()).items()
            }

    async def _create_standing(self, job: JobName) -> str:
        definitions = self._definitions(job.worker_id)
        try:
            return await self._api.create_job(definitions.standing(job.name))
        except RefusedError as refusal:
            raise RefusedError(
                f"The workflow {self._graph.name} needs {job.name}, which can be set up only while "
                f"the worker {definitions.worker_id} is running and has it. {refusal}"
            ) from None

    def _definitions(self, worker_id: str | None) -> Definitions:
        return Definitions(worker_id or self._worker_id)


def _cron_change(version: Version, cron: str | None) -> Change:
    return Change("update", version.title, f"cron {cron}" if cron else "no cron")
