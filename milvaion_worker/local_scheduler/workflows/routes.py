"""The routes with which a client triggers and follows workflows."""

import msgspec

from milvaion_worker.client.rest.definitions import worker_id_in
from milvaion_worker.local_scheduler import columns
from milvaion_worker.local_scheduler.embedded import EmbeddedScheduler
from milvaion_worker.local_scheduler.exchange import Fields, Refused, Request, Route, details_of
from milvaion_worker.local_scheduler.lists import ListRequest


class _Trigger(msgspec.Struct, rename="camel"):
    workflow_id: str
    reason: str = "Manual trigger"
    step_job_data: dict[str, str] = {}


class _Cancellation(msgspec.Struct, rename="camel"):
    workflow_run_id: str
    reason: str = "Manual cancellation"


def _list(scheduler: EmbeddedScheduler, request: Request) -> Fields:
    query = request.read(ListRequest)
    worker_id = worker_id_in(query.wanted("Name", starting=True))
    return query.page(scheduler.workflows.listed_for(worker_id), columns.WORKFLOW_ROW)


def _get(scheduler: EmbeddedScheduler, request: Request) -> Fields:
    return details_of(scheduler.workflows.by_id.get(request.query("workflowId")), columns.WORKFLOW)


def _trigger(scheduler: EmbeddedScheduler, request: Request) -> Fields:
    trigger = request.read(_Trigger)
    if not (workflow := scheduler.workflows.by_id.get(trigger.workflow_id)):
        raise Refused("Workflow not found.")
    for data in trigger.step_job_data.values():
        msgspec.json.decode(data, type=dict[str, msgspec.Raw])
    run = scheduler.engine.start(workflow, trigger.step_job_data, trigger.reason, request.sent_by)
    return {"data": {"id": run.id}}


def _cancel(scheduler: EmbeddedScheduler, request: Request) -> Fields:
    cancellation = request.read(_Cancellation)
    run = scheduler.engine.runs.get(cancellation.workflow_run_id)
    if not (run and run.status.is_open):
        raise Refused("Cannot cancel a workflow run that has ended.")
    scheduler.engine.cancel(run, cancellation.reason)
    return {"data": True}


def _list_runs(scheduler: EmbeddedScheduler, request: Request) -> Fields:
    query, runs = request.read(ListRequest), scheduler.engine.runs
    if run_id := query.wanted("Id"):
        runs = {run_id: runs[run_id]} if run_id in runs else {}
    return query.page(runs.values(), columns.WORKFLOW_RUN_ROW)


def _get_run(scheduler: EmbeddedScheduler, request: Request) -> Fields:
    if not (run := scheduler.engine.runs.get(request.query("runId"))):
        return {"data": None}
    steps = [columns.STEP_RUN.row(s) | {"status": s.shown_status} for s in run.tasks.values()]
    return {
        "data": columns.WORKFLOW_RUN.row(run) | {"stepRuns": steps, "steps": run.workflow.steps}
    }


ROUTES: dict[str, Route] = {
    "PATCH /api/v1/workflows": _list,
    "GET /api/v1/workflows/workflow": _get,
    "POST /api/v1/workflows/workflow/trigger": _trigger,
    "POST /api/v1/workflows/workflow/cancel": _cancel,
    "PATCH /api/v1/workflows/runs": _list_runs,
    "GET /api/v1/workflows/runs/run": _get_run,
}
