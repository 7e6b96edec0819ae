"""What the stand-in knows, and what the server does with it by itself."""

import itertools
import re
import uuid
from datetime import UTC, datetime, timedelta

from tests.support.rest import MAY
from tests.support.rest.envelopes import only
from tests.support.rest.values import as_jsonb, next_run

QUEUED, RUNNING, COMPLETED, FAILED, CANCELLED, TIMED_OUT, UNKNOWN = range(7)
MAX_RETRIES_EXCEEDED, WORKER_CRASH, UNHANDLED_EXCEPTION = 1, 3, 6
"""Failure types."""

_SECRET = re.compile(r"\{\{secret:(\w+)}}")
_RESTARTED = "System restart detected. Job was not completed before shutdown."


class Store:
    """A job's `executeAt` is its next run, which Redis holds. Its `dueAt` is the database's."""

    def __init__(self, version):
        self.is_may = version == MAY
        self.workers = {}
        """The job names of each live worker."""
        self.jobs, self.occurrences, self.failed = {}, {}, {}
        self.workflows, self.workflow_runs = {}, {}
        self.secrets = {"smtp": "hunter2"}
        self.drops_filters = False
        self.dropped_criteria = set()
        """The fields by which the list of occurrences does not filter."""
        self.creation_warning = None
        self.cancels_counted_twice = 0
        self.clock_lead = timedelta()
        self.publish = self.signal_cancel = lambda _occurrence: None
        self._serial = itertools.count(1)

    def now(self):
        return datetime.now(UTC) + self.clock_lead

    def stamp(self, moment=None):
        return f"{moment or self.now():%Y-%m-%dT%H:%M:%S.%f}1Z"

    def new_id(self):
        return str(uuid.UUID(f"019b{next(self._serial):08x}7{uuid.uuid4().hex[:19]}"))

    def named(self, part):
        return [job for job in self.jobs.values() if part in job["displayName"]]

    def runs_of(self, job_id):
        """Oldest first."""
        return [row for row in self.occurrences.values() if row["jobId"] == job_id]

    def fire(self, job_id):
        """Let a job come due, and return its new occurrence. The database's time stays."""
        job = self.jobs[job_id]
        job["dueAt"] = min(job["dueAt"], self.stamp())
        cron = job["cronExpression"]
        job["executeAt"] = cron and self.stamp(next_run(cron, self.now()))
        if "completedAt" in job and not cron:
            job["completedAt"] = self.stamp()
        return self.start(job, job["jobData"], job["workerId"])

    def restart(self):
        """Restart the API, and return the occurrences that this starts."""
        if not self.is_may:
            return []
        long_ago = self.stamp(self.now() - timedelta(minutes=2))
        for row in self.occurrences.values():
            if row["status"] in (QUEUED, RUNNING) and row["createdAt"] < long_ago:
                row.update(status=FAILED, exception=_RESTARTED, endTime=self.stamp())
                self.log(
                    row, "Warning", "StartupRecovery", "Job marked as failed due to system restart."
                )
        due = [
            job for job in self.jobs.values() if job["isActive"] and job["dueAt"] <= self.stamp()
        ]
        return [self.fire(job["id"]) for job in due]

    def start(self, job, data, worker_id, *, step_id=None):
        """`step_id` is the id of the occurrence, if it is a workflow's step."""
        occurrence_id = step_id or self.new_id()
        row = dict.fromkeys(("startTime", "endTime", "durationMs", "result", "exception")) | {
            "id": occurrence_id,
            "correlationId": occurrence_id,
            "jobId": job["id"],
            "jobName": job["jobType"],
            "workerId": worker_id,
            "status": QUEUED,
            "createdAt": self.stamp(),
            "logs": [],
            "jobData": data,
        }
        if step_id:
            row["executeAt"] = "0001-01-01T00:00:00"
        self.occurrences[occurrence_id] = row
        if not self.is_may:
            if not set(_SECRET.findall(data)) <= set(self.secrets):
                return self.end(occurrence_id, FAILED, exception="Secret not found")
            row["jobData"] = _SECRET.sub(lambda reference: self.secrets[reference[1]], data)
        self.publish(row)
        return row

    def end(self, occurrence_id, status, *, result=None, exception=None):
        """Store a final status. One with no text keeps the old text, unless it is Completed."""
        row = self.occurrences[occurrence_id]
        exception = None if status == COMPLETED else exception or row["exception"]
        row.update(status=status, result=result or row["result"], exception=exception)
        row.update(endTime=self.stamp(), durationMs=1)
        return row

    def log(self, row, level, category, message, data=None):
        entry = {"level": level, "category": category, "message": message, "data": data}
        row["logs"].append(entry | {"id": self.new_id(), "timestamp": self.stamp()})

    def bury(self, occurrence_id, *, exception="It broke", retry_count=0, **fields):
        """Write the failed record of a dead letter. It has the worker id that its run has now."""
        row = self.occurrences[occurrence_id]
        record = only(row, "jobId workerId correlationId") | {
            "id": self.new_id(),
            "occurrenceId": occurrence_id,
            "jobDisplayName": self.jobs[row["jobId"]]["displayName"],
            "jobNameInWorker": row["jobName"],
            "jobData": as_jsonb(row["jobData"]),
            "failedAt": self.stamp(),
            "failureType": UNHANDLED_EXCEPTION,
            "retryCount": retry_count,
            "exception": exception[:3000],
            "resolved": False,
            "resolvedAt": None,
            **fields,
        }
        self.failed[record["id"]] = record
        return record
