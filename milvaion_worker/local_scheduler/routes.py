"""The routes of Milvaion's REST API that `Client` uses, as a function from request to reply."""

import msgspec

from milvaion_worker.client.rest.definitions import Definitions
from milvaion_worker.jobs.data.encoding import to_plain
from milvaion_worker.local_scheduler import columns
from milvaion_worker.local_scheduler.embedded import EmbeddedScheduler
from milvaion_worker.local_scheduler.exchange import (
    Fields,
    Refused,
    Reply,
    Request,
    Route,
    details_of,
)
from milvaion_worker.local_scheduler.lists import ListRequest
from milvaion_worker.local_scheduler.records import Definition, Occurrence
from milvaion_worker.local_scheduler.workflows import routes as workflow_routes
from milvaion_worker.protocol.outcomes import Status

_WARNING = 5
_COUNTED = {
    "queuedJobs": Status.QUEUED,
    "runningJobs": Status.RUNNING,
    "completedJobs": Status.COMPLETED,
    "failedJobs": Status.FAILED,
    "cancelledJobs": Status.CANCELLED,
    "timedOutJobs": Status.TIMED_OUT,
}


class _Trigger(msgspec.Struct, rename="camel"):
    job_id: str
    job_data: str | None = None


class _Cancellation(msgspec.Struct, rename="camel"):
    occurrence_id: str


class _Flag(msgspec.Struct):
    value: bool


class _Resolution(msgspec.Struct, rename="camel"):
    id_list: list[str]
    resolved: _Flag


def answer(scheduler: EmbeddedScheduler, request: Request) -> Reply:
    path = request.target.partition("?")[0]
    if not (route := _ROUTES.get(f"{request.method} {path}")):
        problem = f"The local scheduler has no {request.method} {path[:200]}."
        return failure(404, f"{problem} It serves what Client uses, under /api/v1.")
    try:
        with scheduler.lock:
            fields = {"isSuccess": True, "statusCode": 200} | route(scheduler, request)
            return Reply(200, msgspec.json.encode(fields, enc_hook=to_plain))
    except Refused as refusal:
        return failure(400, str(refusal))._replace(status=200)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        return failure(400, f"The body of the request does not fit: {error}.")


def failure(status: int, problem: str) -> Reply:
    messages = [{"message": problem, "type": _WARNING}]
    fields = {"isSuccess": False, "statusCode": status, "messages": messages, "data": None}
    return Reply(status, msgspec.json.encode(fields))


def _log_in(_scheduler: EmbeddedScheduler, _request: Request) -> Fields:
    return {"data": {"token": {"accessToken": "any-login-is-accepted"}}}


def _list_jobs(scheduler: EmbeddedScheduler, request: Request) -> Fields:
    return request.read(ListRequest).page(scheduler.store.definitions.values(), columns.JOB_ROW)


def _get_job(scheduler: EmbeddedScheduler, request: Request) -> Fields:
    return details_of(scheduler.store.definitions.get(request.query("jobId")), columns.JOB)


def _create_job(scheduler: EmbeddedScheduler, request: Request) -> Fields:
    definition = msgspec.structs.replace(request.read(Definition), id="")
    _refuse_unknown_job(scheduler, definition, ignore_case=False)
    if not definition.cron_expression:
        # Unlike in Milvaion, its run exists at once, so that it can be counted and cancelled.
        return {"data": scheduler.dispatch(definition, definition.job_data, request.sent_by).id}
    if not Definitions(definition.worker_id).is_named_for("dispatch", definition.display_name):
        raise Refused("The local scheduler fires only the schedules that its app declares.")
    return {"data": scheduler.store.define(definition).id}


def _trigger(scheduler: EmbeddedScheduler, request: Request) -> Fields:
    trigger = request.read(_Trigger)
    definition = scheduler.store.definitions.get(trigger.job_id)
    if not (definition and definition.cron_expression):
        raise Refused("Job not found")
    _refuse_unknown_job(scheduler, definition, ignore_case=True)
    job_data = trigger.job_data or definition.job_data
    return {"data": scheduler.dispatch(definition, job_data, request.sent_by).id}


def _list_runs(scheduler: EmbeddedScheduler, request: Request) -> Fields:
    query, store = request.read(ListRequest), scheduler.store
    runs: dict[str, Occurrence] = store.occurrences
    if run_id := query.wanted("Id"):
        runs = {run_id: runs[run_id]} if run_id in runs else {}
    elif job_id := query.wanted("JobId"):
        runs = store.occurrences_of.get(job_id, {})
    return query.after_cursor(reversed(runs.values()), columns.RUN_ROW)


def _get_run(scheduler: EmbeddedScheduler, request: Request) -> Fields:
    return details_of(scheduler.store.occurrences.get(request.query("occurrenceId")), columns.RUN)


def _cancel(scheduler: EmbeddedScheduler, request: Request) -> Fields:
    if not (run := scheduler.store.unfinished.get(request.read(_Cancellation).occurrence_id)):
        raise Refused("Occurrence is not running")
    scheduler.cancel(run)
    return {"data": True}


def _list_failed(scheduler: EmbeddedScheduler, request: Request) -> Fields:
    return request.read(ListRequest).page(scheduler.store.failed.values(), columns.FAILED_ROW)


def _get_failed(scheduler: EmbeddedScheduler, request: Request) -> Fields:
    return details_of(
        scheduler.store.failed.get(request.query("failedOccurrenceId")), columns.FAILED
    )


def _resolve(scheduler: EmbeddedScheduler, request: Request) -> Fields:
    resolution = request.read(_Resolution)
    for record in filter(None, map(scheduler.store.failed.get, resolution.id_list)):
        record.resolved = resolution.resolved.value
    return {"data": resolution.id_list}


def _count_runs(scheduler: EmbeddedScheduler, _request: Request) -> Fields:
    counts = scheduler.store.counts()
    return {"data": {key: counts[status] for key, status in _COUNTED.items()}}


def _get_worker(scheduler: EmbeddedScheduler, _request: Request) -> Fields:
    """There is only one, whose real id may be unknown."""
    if not (worker := scheduler.registration):
        return {"data": None}
    return {"data": {"workerId": worker.worker_id, "jobNames": list(worker.job_names.values())}}


def _refuse_unknown_job(
    scheduler: EmbeddedScheduler, definition: Definition, *, ignore_case: bool
) -> None:
    worker, name = scheduler.registration, definition.job_type
    if worker and worker.is_recipient(definition.worker_id, name):
        registered = worker.job_names.get(name.lower())
        if registered != name and not (registered and ignore_case):
            raise Refused(f"Worker {definition.worker_id} does not support job type '{name}'")


_ROUTES: dict[str, Route] = {
    "POST /api/v1/account/login": _log_in,
    "PATCH /api/v1/jobs": _list_jobs,
    "GET /api/v1/jobs/job": _get_job,
    "POST /api/v1/jobs/job": _create_job,
    "POST /api/v1/jobs/job/trigger": _trigger,
    "PATCH /api/v1/jobs/occurrences": _list_runs,
    "GET /api/v1/jobs/occurrences/occurrence": _get_run,
    "POST /api/v1/jobs/occurrences/cancel": _cancel,
    "PATCH /api/v1/jobs/occurrences/failed": _list_failed,
    "GET /api/v1/jobs/occurrences/occurrence/failed": _get_failed,
    "PUT /api/v1/jobs/occurrences/occurrence/failed": _resolve,
    "GET /api/v1/dashboard": _count_runs,
    "GET /api/v1/workers/worker": _get_worker,
    **workflow_routes.ROUTES,
}
