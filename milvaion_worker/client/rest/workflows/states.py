"""From Milvaion's record of a workflow's run to the status and the steps that a caller sees."""

from dataclasses import replace

from milvaion_worker.client.records import stored_result
from milvaion_worker.client.rest.shapes import StepRunRow, WorkflowRunDetails
from milvaion_worker.client.workflow_results import StepResult, StepResults, WorkflowResult
from milvaion_worker.protocol.outcomes import Status
from milvaion_worker.protocol.workflows import (
    SKIPPED_BY_CONDITION,
    TIMED_OUT,
    RunStatus,
    StepStatus,
)

_WAITING = (StepStatus.PENDING, StepStatus.DELAYED)


def open_status(status: RunStatus) -> Status:
    return Status.QUEUED if status is RunStatus.PENDING else Status.RUNNING


def state_of(run: WorkflowRunDetails) -> WorkflowResult:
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
        return replace(state, status=open_status(run.status))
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
