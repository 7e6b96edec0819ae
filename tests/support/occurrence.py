"""One run of a job, as the scheduler sees it."""

from tests.support.messages import Kind, Status


class Occurrence:
    """Properties show what has arrived so far. `wait_*` methods return what they waited for."""

    def __init__(self, scheduler, occurrence_id, job_id):
        self.id = occurrence_id
        self.job_id = job_id
        self._scheduler = scheduler

    def __repr__(self):
        statuses = [Status(status["status"]).name for status in self.statuses]
        return f"<Occurrence {self.id} {statuses} result={self.result!r} error={self.error!r}>"

    @property
    def statuses(self):
        return [m for m in self._scheduler.received(Kind.STATUS) if m["occurrenceId"] == self.id]

    @property
    def final_statuses(self):
        return [status for status in self.statuses if status["status"] != Status.RUNNING]

    @property
    def starts(self):
        """The status that opens each attempt: its Running, or the Completed of a short one."""
        starts = []
        for status in self.statuses:
            is_new = status.get("startTime") not in [start["startTime"] for start in starts]
            opens = status["status"] == Status.RUNNING or (
                status["status"] == Status.COMPLETED and is_new
            )
            if opens and status.get("startTime"):
                starts.append(status)
        return starts

    @property
    def job_heartbeats(self):
        return [status for status in self.statuses if not status.get("startTime")]

    @property
    def status(self):
        return Status(self._latest("status")) if self.statuses else None

    @property
    def result(self):
        return self._latest("result")

    @property
    def error(self):
        return self._latest("exception")

    @property
    def logs(self):
        """Dicts with `level`, `message`, `category`, `data` and so on."""
        return [
            entry["log"]
            for batch in self._scheduler.received(Kind.LOG_BATCH)
            for entry in batch["logs"]
            if entry["occurrenceId"] == self.id
        ]

    @property
    def log_messages(self):
        return [log["message"] for log in self.logs]

    @property
    def retries(self):
        return self._with_my_header(Kind.RETRY)

    @property
    def dead_letters(self):
        return self._with_my_header(Kind.DEAD_LETTER)

    @property
    def seconds_between_starts(self):
        first, second = (start.time("startTime") for start in self.starts)
        return second - first

    def cancel(self, reason="Cancelled by user"):
        ids = {"CorrelationId": self.id, "JobId": self.job_id, "OccurrenceId": self.id}
        self._scheduler.publish_cancellation({**ids, "Reason": reason})

    def allow_another_run(self):
        """Accept one more run after a final status, as when a worker dies before its ack."""
        self._scheduler.runs_allowed[self.id] += 1

    def wait_until_running(self, attempt=1):
        return self._wait_for_nth(lambda: self.starts, attempt, "start")

    def wait_for_job_heartbeats(self, count):
        """Wait for that many more."""
        total = len(self.job_heartbeats) + count
        return self._wait_for_nth(lambda: self.job_heartbeats, total, "job heartbeat")

    def wait_for_log(self, text, count=1):
        def matches():
            return [log for log in self.logs if text in log["message"]]

        return self._wait_for_nth(matches, count, f"log entry with {text!r}")

    def wait_until_finished(self, runs=1):
        """Returns the occurrence, once the logs sent before its final status are in as well."""
        self._wait_for_nth(lambda: self.final_statuses, runs, "final status")
        self._scheduler.catch_up()
        return self

    def wait_for_dead_letter(self):
        return self._wait_for_nth(lambda: self.dead_letters, 1, "dead letter")

    def _latest(self, name):
        return self.statuses[-1].get(name) if self.statuses else None

    def _with_my_header(self, kind):
        received = self._scheduler.received(kind)
        return [message for message in received if message.headers.get("OccurrenceId") == self.id]

    def _wait_for_nth(self, find, number, what):
        __tracebackhide__ = True
        description = f"{what} number {number} of occurrence {self.id}"
        return self._scheduler.wait_until(lambda: find()[number - 1 :], description)[0]
