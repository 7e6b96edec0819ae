"""The endpoints of job definitions. Each takes the store, and the query and body as one dict."""

from datetime import datetime, timedelta

from tests.support.rest.envelopes import (
    VALIDATION,
    WARNING,
    Unhandled,
    found,
    only,
    refusal,
    success,
)
from tests.support.rest.lists import filtered, paged
from tests.support.rest.store import FAILED, QUEUED, RUNNING
from tests.support.rest.values import as_jsonb, is_cron, is_json, next_run

_DEFAULTS = {
    "displayName": None,
    "description": None,
    "tags": None,
    "workerId": None,
    "jobData": None,
    "executeAt": None,
    "cronExpression": None,
    "isActive": True,
    "concurrentExecutionPolicy": 0,
    "zombieTimeoutMinutes": None,
    "executionTimeoutSeconds": None,
    "autoDisableSettings": {"enabled": True},
}
_LATE_DEFAULTS = {"completedAt": None, "timeZoneId": "UTC", "priority": 0, "missedRunPolicy": 1}
_SHARED = (
    "id displayName description tags jobType jobData cronExpression isActive "
    "concurrentExecutionPolicy completedAt timeZoneId priority"
)
_DETAILS = (
    "workerId executeAt zombieTimeoutMinutes executionTimeoutSeconds autoDisableSettings "
    "missedRunPolicy"
)
_SEARCHED = ("displayName", "tags", "jobType")
_BAD_CRON = "Invalid cron expression format or no future occurrences"
_ALREADY_RUNNING = (
    "Job already has a running occurrence. ConcurrentExecutionPolicy is set to Skip. "
    "Please wait for the current execution to complete or use Force trigger."
)


def list_all(store, body):
    rows = [only(job, f"{_SHARED} isExternal") for job in store.jobs.values()]
    if store.drops_filters:
        return paged(rows, body)
    term = (body.get("searchTerm") or "").lower()
    rows = [row for row in rows if any(term in (row[name] or "").lower() for name in _SEARCHED)]
    return paged(filtered(rows, body), body)


def get(store, query):
    job = store.jobs.get(query["jobId"])
    return found(job and only(job, f"{_SHARED} {_DETAILS}"), "Job not found!")


def create(store, body):
    worker_id, name = body["workerId"], body["selectedJobName"]
    _validate(store, body, "Invalid cron expression")
    if worker_id not in store.workers:
        raise refusal(f"Worker {worker_id} not found")
    if name not in (names := store.workers[worker_id]):
        known = ", ".join(names)
        raise refusal(
            f"Worker {worker_id} does not support job type '{name}'. Supported types: {known}"
        )
    defaults = _DEFAULTS if store.is_may else _DEFAULTS | _LATE_DEFAULTS
    job = {field: body.get(field, default) for field, default in defaults.items()}
    job |= {"id": store.new_id(), "jobType": name, "isExternal": False}
    job["jobData"] = as_jsonb(job["jobData"])
    if job["cronExpression"]:
        _schedule(store, job)
    elif _time_until(store, job["executeAt"]) <= timedelta(seconds=5):
        job["executeAt"] = store.stamp()
    store.jobs[job["id"]] = job | {"dueAt": job["executeAt"]}
    warning = store.creation_warning
    return success(job["id"], warning, WARNING) if warning else success(job["id"])


def update(store, body):
    changes = {name: change["value"] for name, change in body.items() if name != "id"}
    _validate(store, changes)
    if not (job := store.jobs.get(body["id"])):
        raise Unhandled if store.is_may else refusal("Job not found!")
    if "jobData" in changes:
        changes["jobData"] = as_jsonb(changes["jobData"])
    job.update({name: value for name, value in changes.items() if name in job})
    if "cronExpression" in changes:
        _schedule(store, job)
    if "isActive" in changes:
        job["executeAt"] = job["dueAt"] if job["isActive"] else None
    return success(job["id"])


def delete(store, query):
    if (job_id := query["jobId"]) not in store.jobs:
        raise refusal("Job not found!")
    runs = store.runs_of(job_id)
    if any(run["status"] in (QUEUED, RUNNING) for run in (runs[-1:] if store.is_may else runs)):
        raise refusal("Cannot delete a running or queued job")
    del store.jobs[job_id]
    for table in (store.occurrences, store.failed):
        for row in [row for row in table.values() if row["jobId"] == job_id]:
            del table[row["id"]]
    return success(job_id)


def trigger(store, body):
    if not (job := store.jobs.get(body["jobId"])):
        raise refusal("Job not found")
    if not job["isActive"]:
        raise refusal("Job is not active")
    skips = job["concurrentExecutionPolicy"] == 0 and not body.get("force")
    if skips and any(run["status"] == RUNNING for run in store.runs_of(job["id"])):
        raise refusal(_ALREADY_RUNNING)
    data = (body.get("jobData") or "").strip() or job["jobData"]
    row = store.start(job, data if is_json(data) else "{}", worker_id=None)
    text = f"Job manually triggered: {body.get('reason')}. With custom JobData provided."
    store.log(row, "Information", "ManualTrigger", text, {"CustomJobData": body.get("jobData")})
    if row["status"] == FAILED and row["exception"]:
        raise refusal(row["exception"])
    return success(row["id"], "Job triggered successfully")


def get_worker(store, query):
    if (worker_id := query["workerId"]) not in store.workers:
        raise refusal(f"Worker {worker_id} not found", data=None)
    return success(
        {"workerId": worker_id, "status": "Active", "jobNames": store.workers[worker_id]}
    )


def _schedule(store, job):
    """This drops a run that was due."""
    job["executeAt"] = job["dueAt"] = store.stamp(next_run(job["cronExpression"], store.now()))


def _validate(store, fields, *more_on_cron):
    cron, execute_at = fields.get("cronExpression"), fields.get("executeAt")
    if cron and not is_cron(cron):
        raise refusal(_BAD_CRON, *more_on_cron, kind=VALIDATION)
    if execute_at and not timedelta() < _time_until(store, execute_at) < timedelta(days=365):
        raise refusal("ExecuteAt must be in the future", kind=VALIDATION)
    if not is_json(fields.get("jobData", "{}")):
        raise refusal("JobData must be valid JSON", kind=VALIDATION)


def _time_until(store, text):
    return datetime.fromisoformat(text).replace(microsecond=0) - store.now()
