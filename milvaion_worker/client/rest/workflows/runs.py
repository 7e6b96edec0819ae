"""Follows one run of a workflow on the server."""

import math

from milvaion_worker.client.rest.api import Api
from milvaion_worker.client.rest.shapes import WorkflowRunDetails
from milvaion_worker.client.rest.workflows.names import parts_of
from milvaion_worker.client.rest.workflows.states import open_status, state_of
from milvaion_worker.client.workflow_results import WorkflowResult
from milvaion_worker.errors import NotFoundError, RefusedError
from milvaion_worker.protocol.outcomes import Status

ENGINE_PASS_TIME = 0.5
"""A pass of the engine that is under way when a run is cancelled can set it running again."""
_MOST_CANCELS = 3


class WorkflowRunHandle:
    def __init__(self, api: Api, run_id: str, engine_pass_time: float) -> None:
        self.id = run_id
        self._api = api
        self._engine_pass_time = engine_pass_time

    async def workflow_name(self) -> str:
        """A workflow that was drawn in the dashboard keeps its whole name."""
        title = (await self._details(math.inf)).workflow_name or ""
        return parts[0] if (parts := parts_of(title)) else title

    async def status_if_open(self, deadline: float = math.inf) -> Status | None:
        row = await self._api.workflows.run_row(self.id, deadline)
        return open_status(row.status) if row and row.status.is_open else None

    async def state(self, deadline: float = math.inf) -> WorkflowResult:
        """The steps' results are still the texts that Milvaion keeps."""
        return state_of(await self._details(deadline))

    async def cancel(self) -> bool:
        for _ in range(_MOST_CANCELS):
            try:
                await self._api.workflows.cancel(self.id)
            except RefusedError:
                if (run := await self._details(math.inf)).status.is_open:
                    raise
                return state_of(run).status is Status.CANCELLED
            await self._api.pool.sleep(self._engine_pass_time)
            if not (await self._details(math.inf)).status.is_open:
                return True
        raise RefusedError(f"Milvaion has set the cancelled run {self.id} running again.")

    async def _details(self, deadline: float) -> WorkflowRunDetails:
        if run := await self._api.workflows.run(self.id, deadline):
            return run
        raise NotFoundError(f"There is no run {self.id} of a workflow. It may have been deleted.")
