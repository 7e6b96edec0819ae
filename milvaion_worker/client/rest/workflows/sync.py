"""Brings Milvaion's workflows in line with the app's."""

from collections.abc import Callable

from milvaion_worker.client.rest.api import Api
from milvaion_worker.client.rest.changes import Change
from milvaion_worker.client.rest.workflows.cron import CronIsWaiting
from milvaion_worker.client.rest.workflows.publishing import Publication
from milvaion_worker.errors import OutcomeUnknownError, RefusedError, UnavailableError
from milvaion_worker.jobs.registration.app import App


class WorkflowSync:
    """Keep one for all tries of a process, since it remembers what it has published."""

    def __init__(self, api: Api, app: App) -> None:
        self._pending = [Publication(api, app.options.worker_id, graph) for graph in app.workflows]

    async def plan(self) -> list[Change]:
        return [change for each in self._pending for change in await each.plan()]

    async def run(self, on_change: Callable[[Change], object]) -> None:
        """A workflow that is refused does not hold up the others."""
        refusals = []
        for publication in list(self._pending):
            try:
                await publication.run(on_change)
                self._pending.remove(publication)
            except RefusedError as refusal:
                refusals.append(refusal)
            except OutcomeUnknownError:
                # Safe to retry: the next try looks a name up before creating it.
                raise UnavailableError("Milvaion failed to create a definition.") from None
        if refusals:
            is_waiting = any(isinstance(each, CronIsWaiting) for each in refusals)
            raise (CronIsWaiting if is_waiting else RefusedError)(" ".join(map(str, refusals)))
