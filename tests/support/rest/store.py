"""What the stand-in knows, and its endpoints. Each takes the query and the body as one dict."""

import itertools
import json
import re
import uuid
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import msgspec

from tests.support.rest.envelopes import VALIDATION, Refusal, filtered, found, only, paged, success

QUEUED, RUNNING, COMPLETED, FAILED, CANCELLED, TIMED_OUT, UNKNOWN = range(7)

_JOB_ROW = (
    "id displayName tags jobType jobData cronExpression isActive concurrentExecutionPolicy "
    "timeZoneId"
)
_OCCURRENCE_ROW = "id jobId jobName workerId status createdAt endTime"
_FAILED_ROW = "id jobDisplayName jobNameInWorker workerId failedAt retryCount resolved"
_STATUS_NAMES = "Queued Running Completed Failed Cancelled TimedOut Unknown Skipped"
_SECRET = re.compile(r"\{\{secret:(\w+)}}")
_COUNTED = ("queued", "running", "completed", "failed", "cancelled", "timedOut")


class Store:
    def __init__(self):
        self.workers = {}
        """The job names of each live worker."""
        self.jobs, self.occurrences, self.failed = {}, {}, {}
        self.secrets = {"smtp": "hunter2"}
        self.knows_zones = True
        self.drops_filters = False
        self.creation_warning = None
        self.clock_lead = timedelta()
        self.publish = self.signal_cancel = lambda _occurrence: None
        self._serial = itertools.count(1)
        self.routes = {
            "PATCH /jobs": lambda body: paged(self._rows(self.jobs, _JOB_ROW, body), body),
            "GET /jobs/job": lambda query: found(self.jobs.get(query["jobId"])),
            "POST /jobs/job": self.create,
            "PUT /jobs/job": self.update,
            "DELETE /jobs/job": self.delete,
            "POST /jobs/job/trigger": self.trigger,
            "PATCH /jobs/occurrences": self.list_occurrences,
            "GET /jobs/occurrences/occurrence": self.get_occurrence,
            "POST /jobs/occurrences/cancel": self.cancel,
            "PATCH /jobs/occurrences/failed": self.list_failed,
            "GET /jobs/occurrences/occurrence/failed": self.get_failed,
            "PUT /jobs/occurrences/occurrence/failed": self.resolve,
            "GET /dashboard": self.dashboard,
            "GET /workers/worker": self.get_worker,
        }

    def now(self):
        return datetime.now(UTC) + self.clock_lead

    def stamp(self):
        return f"{self.now():%Y-%m-%dT%H:%M:%S.%f}1Z"

    def new_id(self):
        return str(uuid.UUID(f"019b{next(self._serial):08x}7{uuid.uuid4().hex[:19]}"))

    def named(self, part):
        return [job for job in self.jobs.values() if part in job["displayName"]]

    def fire_due_jobs(self):
        for job in self.jobs.values():
            is_waiting = job["executeAt"] and job["isActive"] and not job["completedAt"]
            if is_waiting and datetime.fromisoformat(job["executeAt"]) <= self.now():
                job["completedAt"] = self.stamp()
                self._start(job, job["jobData"])

    def create(self, body):
        worker_id, name = body["workerId"], body["selectedJobName"]
        self._validate(body)
        if worker_id not in self.workers:
            raise Refusal(f"Worker {worker_id} not found")
        if name not in self.workers[worker_id]:
            raise Refusal(f"Worker {worker_id} does not support job type '{name}'")
        job = {
            "cronExpression": None,
            "executeAt": None,
            "completedAt": None,
            "tags": None,
            "isActive": True,
            "concurrentExecutionPolicy": 0,
            "timeZoneId": "UTC",
            **body,
            "id": self.new_id(),
            "jobType": name,
            "jobData": _as_jsonb(body["jobData"]),
        }
        if not self.knows_zones:
            del job["timeZoneId"]
        if job["executeAt"] and self._time_until(job["executeAt"]) <= timedelta(seconds=5):
            job["executeAt"] = self.stamp()
        self.jobs[job["id"]] = job
        return success(job["id"], self.creation_warning)

    def update(self, body):
        job = self._job(body["id"], "Job not found!")
        changes = {name: change["value"] for name, change in body.items() if name != "id"}
        self._validate(changes)
        if "jobData" in changes:
            changes["jobData"] = _as_jsonb(changes["jobData"])
        job.update({name: value for name, value in changes.items() if name in job})
        return success(job["id"])

    def delete(self, query):
        job_id = self._job(query["jobId"], "Job not found!")["id"]
        if self._has_run_in(job_id, QUEUED, RUNNING):
            raise Refusal("Job cannot be deleted while it is running")
        del self.jobs[job_id]
        for table in (self.occurrences, self.failed):
            for row in [row for row in table.values() if row["jobId"] == job_id]:
                del table[row["id"]]
        return success(job_id)

    def trigger(self, body):
        job = self._job(body["jobId"], "Job not found")
        if not job["isActive"]:
            raise Refusal("Job is not active")
        skips = job["concurrentExecutionPolicy"] == 0 and not body.get("force")
        if skips and self._has_run_in(job["id"], RUNNING):
            raise Refusal("Job already has a running occurrence")
        data = (body.get("jobData") or "").strip() or job["jobData"]
        row = self._start(job, data if _is_json(data) else "{}")
        if row["exception"]:
            raise Refusal(row["exception"])
        return success(row["id"])

    def list_occurrences(self, body):
        rows = self._rows(self.occurrences, _OCCURRENCE_ROW, body)[::-1]
        return success(rows[: body["rowCount"]], hasNextPage=len(rows) > body["rowCount"])

    def get_occurrence(self, query):
        if not (row := self.occurrences.get(query["occurrenceId"])):
            return found(None)
        unordered_with_a_repeat = row["logs"][::-1] + row["logs"][:1]
        visible = only(row, f"{_OCCURRENCE_ROW} result exception")
        return found(visible | {"logs": unordered_with_a_repeat})

    def cancel(self, body):
        if not (row := self.occurrences.get(body["occurrenceId"])):
            raise Refusal("Occurrence not found")
        if row["status"] != RUNNING:
            name = _STATUS_NAMES.split()[row["status"]]
            raise Refusal(f"Occurrence is not running (Status: {name})")
        row["status"] = CANCELLED
        self.signal_cancel(row)
        return success(True)

    def list_failed(self, body):
        return paged(self._rows(self.failed, _FAILED_ROW, body), body)

    def get_failed(self, query):
        return found(self.failed.get(query["failedOccurrenceId"]))

    def resolve(self, body):
        changes = {name: change["value"] for name, change in body.items() if name != "idList"}
        for record in filter(None, map(self.failed.get, body["idList"])):
            record.update({"resolved": False} | changes)
        return success(body["idList"])

    def dashboard(self, _query):
        statuses = [row["status"] for row in self.occurrences.values()]
        return success({f"{name}Jobs": statuses.count(n) for n, name in enumerate(_COUNTED)})

    def get_worker(self, query):
        if query["workerId"] not in self.workers:
            raise Refusal("Worker not found")
        return success({"status": "Active", "jobNames": self.workers[query["workerId"]]})

    def bury(self, occurrence_id, *, exception="It broke", retry_count=0):
        """Write the failed record of a dead letter."""
        row = self.occurrences[occurrence_id]
        record = only(row, "jobId workerId jobData") | {
            "id": self.new_id(),
            "occurrenceId": occurrence_id,
            "jobDisplayName": self.jobs[row["jobId"]]["displayName"],
            "jobNameInWorker": row["jobName"],
            "failedAt": self.stamp(),
            "retryCount": retry_count,
            "exception": exception[:3000],
            "resolved": False,
        }
        self.failed[record["id"]] = record
        return record

    def _start(self, job, data):
        row = {
            "id": self.new_id(),
            "jobId": job["id"],
            "jobName": job["jobType"],
            "workerId": job["workerId"],
            "status": QUEUED,
            "createdAt": self.stamp(),
            "endTime": None,
            "result": None,
            "exception": None,
            "logs": [],
            "jobData": _SECRET.sub(lambda reference: self.secrets.get(reference[1], ""), data),
        }
        self.occurrences[row["id"]] = row
        if set(_SECRET.findall(data)) <= set(self.secrets):
            self.publish(row)
        else:
            row.update(status=FAILED, exception="Secret not found")
        return row

    def _validate(self, fields):
        cron, execute_at = fields.get("cronExpression"), fields.get("executeAt")
        if cron and len(cron.split()) != 6:
            raise Refusal("Invalid cron expression", VALIDATION)
        if execute_at and not timedelta() < self._time_until(execute_at) < timedelta(days=365):
            raise Refusal("ExecuteAt must be in the future, and within a year", VALIDATION)
        if not _is_json(fields.get("jobData", "{}")):
            raise Refusal("JobData must be valid JSON", VALIDATION)

    def _time_until(self, text):
        return datetime.fromisoformat(text).replace(microsecond=0) - self.now()

    def _job(self, job_id, if_missing):
        if job_id not in self.jobs:
            raise Refusal(if_missing)
        return self.jobs[job_id]

    def _has_run_in(self, job_id, *statuses):
        return any(
            row["jobId"] == job_id and row["status"] in statuses
            for row in self.occurrences.values()
        )

    def _rows(self, table, fields, body):
        return filtered([only(row, fields) for row in table.values()], body, self.drops_filters)


def _is_json(text):
    try:
        json.dumps(json.loads(text), allow_nan=False)
    except ValueError:
        return False
    return True


def _as_jsonb(text):
    """With its keys reordered and its spacing changed. Numbers keep their digits."""

    def numeric(number):
        return msgspec.Raw(format(Decimal(number), "zf"))

    value = json.loads(text, parse_float=numeric)
    return msgspec.json.format(msgspec.json.encode(value, order="sorted"), indent=1).decode()
