"""Sentry gets one event for each failed attempt.

The job reports its own exception, since only it has the frames and the breadcrumbs. The worker
reports every failure that the job did not: a crash, a kill, a timeout.
"""

import os
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

import sentry_sdk
from sentry_sdk.transport import make_transport

from milvaion_worker import JobContext, Worker
from milvaion_worker.contrib._failures import is_jobs_own_failure
from milvaion_worker.contrib._flushing import Flusher
from milvaion_worker.contrib._notes import Notes
from milvaion_worker.events import JobFailed, JobFinished

if TYPE_CHECKING:
    from sentry_sdk.types import Event, Hint

__all__ = ["install"]


def install(worker: Worker, *, flush_timeout: float = 2.0) -> None:
    """Report through `sentry_sdk.init()`'s client. A job waits `flush_timeout` s for the upload."""
    reporter = _Reporter(Notes(worker, "sentry"), flush_timeout)
    worker.warm_up(reporter.note_process)
    worker.around_job(reporter.around_job)
    worker.on(JobFailed)(reporter.on_failed)
    worker.on(JobFinished)(reporter.on_finished)
    sentry_sdk.Scope.get_global_scope().add_event_processor(_drop_outcome_line)


class _Reporter:
    def __init__(self, notes: Notes, flush_timeout: float) -> None:
        self._notes = notes
        self._flusher = Flusher(lambda: sentry_sdk.flush(flush_timeout), flush_timeout)
        self._failures: dict[str, JobFailed] = {}

    def note_process(self) -> None:
        self._transport_pid = os.getpid()

    def around_job(self, ctx: JobContext) -> Iterator[None]:
        self._renew_transport_after_fork()
        try:
            with sentry_sdk.isolation_scope() as scope:
                _describe(scope, ctx.job.name, ctx.occurrence_id, ctx.retry_count)
                try:
                    yield
                except BaseException as error:
                    if is_jobs_own_failure(error, ctx):
                        sentry_sdk.capture_exception(error)
                        self._notes.leave(ctx, "reported")
                    raise
        finally:
            self._flusher.after_job()

    def on_failed(self, failure: JobFailed) -> None:
        self._failures[failure.occurrence_id] = failure

    def on_finished(self, finished: JobFinished) -> None:
        failure = self._failures.pop(finished.occurrence_id, None)
        if self._notes.take(finished) or not failure:
            return
        headline, _, detail = failure.error.partition("\n")
        with sentry_sdk.isolation_scope() as scope:
            _describe(scope, failure.job_name, failure.occurrence_id, failure.retry_count)
            # The headline's numbers vary, and would make Sentry open an issue for each event.
            scope.fingerprint = [failure.job_name, re.sub(r"\d+", "0", headline)]
            scope.set_context("failure", {"outcome": finished.outcome, "detail": detail})
            sentry_sdk.capture_message(headline, level="error")

    def _renew_transport_after_fork(self) -> None:
        """An inherited transport shares connections, and would resend its backlog in each job."""
        client = sentry_sdk.get_client()
        if self._transport_pid != os.getpid() and client.transport:
            self._transport_pid = os.getpid()
            client.transport = make_transport(client.options)


def _describe(scope: sentry_sdk.Scope, job_name: str, occurrence_id: str, retry_count: int) -> None:
    scope.clear_breadcrumbs()
    scope.set_tag("job_name", job_name)
    scope.set_tag("occurrence_id", occurrence_id)
    scope.set_tag("retry_count", str(retry_count))


def _drop_outcome_line(event: "Event", hint: "Hint") -> "Event | None":
    """Drop the worker's log line about an outcome, which Sentry would report as a second event."""
    record = hint.get("log_record")
    return None if hasattr(record, "outcome") and hasattr(record, "occurrence_id") else event
