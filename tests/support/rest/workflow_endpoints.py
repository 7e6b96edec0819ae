"""The endpoints of workflows and their runs."""

import uuid

from tests.support.rest import store as occurrences
from tests.support.rest import workflow_engine as engine
from tests.support.rest.envelopes import (
    DATABASE_ERROR,
    WARNING,
    Reply,
    failure,
    found,
    only,
    refusal,
    success,
    unbound,
)
from tests.support.rest.lists import filtered, paged
from tests.support.rest.values import as_jsonb

_DEFAULTS = {
    "name": None,
    "description": None,
    "tags": None,
    "isActive": True,
    "failureStrategy": 0,
    "maxStepRetries": 0,
    "timeoutSeconds": None,
    "cronExpression": None,
}
_ROW = "id name description tags isActive failureStrategy version cronExpression"
_STEP_STATUSES = {
    occurrences.COMPLETED: engine.COMPLETED,
    occurrences.FAILED: engine.FAILED,
    occurrences.TIMED_OUT: engine.FAILED,
    occurrences.CANCELLED: engine.CANCELLED,
}


def list_all(store, body):
    rows, term = [only(w, _ROW) for w in store.workflows.values()], body.get("searchTerm") or ""
    if not store.drops_filters:
        rows = filtered([row for row in rows if term.lower() in row["name"].lower()], body)
    return paged(rows, body)


def get(store, query):
    if workflow := store.workflows.get(query["workflowId"]):
        workflow = workflow | {"steps": [_shown(store, step) for step in workflow["steps"]]}
    return found(workflow, "Workflow not found.")


def create(store, body):
    workflow = {name: body.get(name, default) for name, default in _DEFAULTS.items()}
    workflow |= {"id": store.new_id(), "version": 1, "lastScheduledRunAt": None}
    store.workflows[workflow["id"]] = workflow | _checked_graph(store, workflow | body, ())
    return success(workflow["id"])


def update(store, body):
    fields = {name: value for name, value in body.items() if name != "workflowId"}
    for name, value in fields.items():
        if isinstance(value, dict) == store.is_may:
            raise unbound(f"$.{name}", "The JSON value could not be converted.")
    if not (workflow := store.workflows.get(body["workflowId"])):
        raise refusal("Workflow not found.")
    if store.is_may:
        fields = _DEFAULTS | {"isActive": False} | fields
    else:
        fields = {name: change["value"] for name, change in fields.items()}
    if "steps" in fields and any(run.is_open for run in runs_of(store, workflow["id"])):
        raise refusal("Cannot update steps while there are active workflow runs. Please wait.")
    changed = workflow | only(fields, " ".join(_DEFAULTS))
    if "steps" in fields:
        changed |= _checked_graph(store, changed | fields, [s["id"] for s in workflow["steps"]])
    workflow.update(changed, version=workflow["version"] + (changed != workflow))
    return success(workflow["id"])


def delete(store, query):
    if not store.workflows.pop(query["workflowId"], None):
        raise refusal("Workflow not found.")
    for run in runs_of(store, query["workflowId"]):
        del store.workflow_runs[run.row["id"]]
    return success(query["workflowId"])


def trigger(store, body):
    if not (workflow := store.workflows.get(body["workflowId"])):
        raise refusal("Workflow not found.")
    if not workflow["isActive"]:
        raise refusal("Workflow is not active.")
    if not all(step["jobId"] in store.jobs for step in workflow["steps"] if step["jobId"]):
        raise Reply(200, failure(DATABASE_ERROR, WARNING, 200))

    def send(task, data):
        job = store.jobs[task["jobId"]]
        store.start(job, data, job["workerId"], step_id=task["id"])

    run = engine.WorkflowRun(
        workflow,
        body.get("stepJobData") or {},
        is_may=store.is_may,
        send=send,
        signal=lambda task: store.signal_cancel(store.occurrences[task["id"]]),
    )
    for task in run.tasks.values():
        task["id"] = task["occurrenceId"] = store.new_id()
    reason = body.get("reason") or "Manual trigger"
    run.row = {"id": store.new_id(), "workflowId": workflow["id"], "triggerReason": reason}
    store.workflow_runs[run.row["id"]] = run
    return success(run.row["id"] if store.is_may else only(run.row, "id"))


def cancel(store, body):
    if not (run := store.workflow_runs.get(body["workflowRunId"])):
        raise refusal("Workflow run not found.", data=False)
    if not run.is_open:
        raise refusal("Cannot cancel workflow run in Completed status.", data=False)
    run.cancel(body.get("reason") or "Manual cancellation")
    return success(True)


def list_runs(store, body):
    rows = [run.row | {"status": run.status} for run in store.workflow_runs.values()]
    return paged(rows if store.drops_filters else filtered(rows, body), body)


def get_run(store, query):
    if run := store.workflow_runs.get(query["runId"]):
        steps = [_shown(store, step) for step in run.workflow["steps"]]
        run = run.row | {
            "status": run.status,
            "error": run.error,
            "workflowName": run.workflow["name"],
            "stepRuns": list(run.tasks.values())[::-1],
            "steps": [only(step, "id stepName nodeType order jobNameInWorker") for step in steps],
        }
    return found(run, "Workflow run not found.")


def runs_of(store, workflow_id):
    return [run for run in store.workflow_runs.values() if run.row["workflowId"] == workflow_id]


def make_pass(store):
    """Take over what workers have reported, and move each run on."""
    for run in store.workflow_runs.values():
        for task in run.tasks.values():
            row = store.occurrences.get(task["id"])
            if task["status"] == engine.RUNNING and row["status"] in _STEP_STATUSES:
                task["status"] = _STEP_STATUSES[row["status"]]
                task["outputData"], task["error"] = row["result"], row["exception"]
        run.make_pass(store.now().timestamp())


def _checked_graph(store, fields, known_ids):
    graph = engine.saved_graph(fields, lambda: str(uuid.uuid4()), known_ids)
    names = [fields["name"], *(step["stepName"] for step in graph["steps"])]
    if not graph["steps"] or max(map(len, names)) > 200:
        raise refusal("The workflow is not valid.")
    if not isinstance(fields["timeoutSeconds"], int | None):
        raise unbound("$.timeoutSeconds", "The JSON value could not be converted.")
    for step in graph["steps"]:
        if step["nodeType"] == engine.TASK and step["jobId"] not in store.jobs:
            raise refusal(f"Jobs not found: {step['jobId']}")
        for name in ("jobDataOverride", "dataMappings", "nodeConfigJson"):
            step[name] = step[name] and as_jsonb(step[name])
    return graph


def _shown(store, step):
    job = store.jobs.get(step["jobId"], {})
    return step | {"jobNameInWorker": job.get("jobType"), "workerId": job.get("workerId")}
