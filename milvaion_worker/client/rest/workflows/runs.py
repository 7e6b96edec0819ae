"""Follows one run of a workflow, and says what its status means."""

import math
from dataclasses import replace

from milvaion_worker.client.records import stored_result
from milvaion_worker.client.rest.api import Api
from milvaion_worker.client.rest.shapes import StepRunRow, WorkflowRunDetails
from milvaion_worker.client.rest.workflows.names import parts_of
from milvaion_worker.client.workflow_results import StepResult, StepResults, WorkflowResult
from milvaion_worker.errors import NotFoundError, RefusedError
from milvaion_worker.protocol.outcomes import Status
from milvaion_worker.protocol.workflows import (
    SKIPPED_BY_CONDITION,
    TIMED_OUT,
    RunStatus,
    StepStatus,
)

TIME_OF_A_PASS = 0.5
"""A pass of the engine that is under way when a run is cancelled can set it running again."""
_MOST_CANCELS = 3
_WAITING = (StepStatus.PENDING, StepStatus.DELAYED)


class RunOfWorkflow:
    def __init__(self, api: Api, run_id: str, time_of_a_pass: float) -> None:
        self.id = run_id
        self._api = api
        self._time_of_a_pass = time_of_a_pass

    async def workflow_name(self) -> str:
        """A workflow that was drawn in the dashboard keeps its whole name."""
        title = (await self._details(math.inf)).workflow_name or ""
        return parts[0] if (parts := parts_of(title)) else title

    async def status_if_open(self, deadline: float = math.inf) -> Status | None:
        row = await self._api.workflows.run_row(self.id, deadline)
        return _open_status(row.status) if row and row.status.is_open else None

    async def state(self, deadline: float = math.inf) -> WorkflowResult:
        """The steps' results are still the texts that Milvaion keeps."""
        return _state_of(await self._details(deadline))

    async def cancel(self) -> bool:
        for _ in range(_MOST_CANCELS):
            try:
                await self._api.workflows.cancel(self.id)
            except RefusedError:
                if (run := await self._details(math.inf)).status.is_open:
                    raise
                return _state_of(run).status is Status.CANCELLED
            await self._api.pool.sleep(self._time_of_a_pass)
            if not (await self._details(math.inf)).status.is_open:
                return True
        raise RefusedError(f"Milvaion has set the cancelled run {self.id} running again.")

    async def _details(self, deadline: float) -> WorkflowRunDetails:
        if run := await self._api.workflows.run(self.id, deadline):
            return run
        raise NotFoundError(f"There is no run {self.id} of a workflow. It may have been deleted.")


def _open_status(status: RunStatus) -> Status:
    return Status.QUEUED if status is RunStatus.PENDING else Status.RUNNING


def _state_of(run: WorkflowRunDetails) -> WorkflowResult:
    job_names = {step.id: step.job_name_in_worker for step in run.steps}
    rows: dict[str, StepRunRow] = {}
    for row in sorted(run.step_runs, key=lambda row: row.order):
        # A workflow that was drawn in the dashboard may repeat a name.
        rows[row.step_name if row.step_name and row.step_name not in rows else row.id] = row
    steps = {name: _step(row, job_names.get(row.workflow_step_id)) for name, row in rows.items()}
    failed = next((name for name in rows if rows[name].status is StepStatus.FAILED), None)
    undone = [name for name, row in rows.items() if not _is_done(row)]
    state = WorkflowResult(status=Status.COMPLETED, error=None, steps=StepResults(steps))

    if run.status.is_open:
        return replace(state, status=_open_status(run.status))
    if run.status is RunStatus.CANCELLED and run.error == TIMED_OUT:
        error = (
            f"The workflow timed out before these steps completed: {', '.join(undone) or 'none'}."
        )
        return replace(state, status=Status.TIMED_OUT, error=error)
    if run.status is RunStatus.CANCELLED:
        return replace(state, status=Status.CANCELLED, error=run.error)
    if failed or run.status is RunStatus.FAILED:
        error = f"The step {failed} failed: {steps[failed].error}" if failed else str(run.error)
        return replace(state, status=Status.FAILED, error=error, failed_step=failed)
    if undone:  # Milvaion counts such a run as completed, or partially so.
        error = f"These steps were cancelled: {', '.join(undone)}."
        return replace(state, status=Status.CANCELLED, error=error)
    return state


def _is_done(row: StepRunRow) -> bool:
    is_by_condition = (row.error or "").startswith(SKIPPED_BY_CONDITION)
    return row.status is StepStatus.COMPLETED or (
        row.status is StepStatus.SKIPPED and is_by_condition
    )


def _step(row: StepRunRow, job_name: str | None) -> StepResult[str | None]:
    status = Status.QUEUED if row.status in _WAITING else Status[row.status.name]
    # A completed step may keep the error of a time when Milvaion had lost track of it.
    stored = stored_result(
        job_name or "", status, row.output_data, None if _is_done(row) else row.error
    )
    return StepResult(status=status, result=stored.result, error=stored.error, run_id=row.id)
