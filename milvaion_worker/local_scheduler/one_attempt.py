"""Runs a single attempt at a job, with no scheduler, broker or retries."""

import asyncio
import contextvars
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any, TypeVar

from milvaion_worker.client.records import LogLine
from milvaion_worker.errors import AbortReason, JobAborted
from milvaion_worker.execution.isolations import MakeExecutor, prepared_executor
from milvaion_worker.execution.serving import serving
from milvaion_worker.jobs.data.encoding import to_json
from milvaion_worker.jobs.data.results import guess_result
from milvaion_worker.jobs.registration.app import App, Job
from milvaion_worker.jobs.registration.signature import Overrides
from milvaion_worker.jobs.running import logging_bridge
from milvaion_worker.jobs.running.context import JobContext
from milvaion_worker.jobs.running.invoker import Invoker, RunRequest
from milvaion_worker.jobs.running.job_log import JobLog, LogItem, LogSink
from milvaion_worker.jobs.running.stopping import StopRequest
from milvaion_worker.local_scheduler.embedded import find_job, job_body
from milvaion_worker.options import kinds
from milvaion_worker.options.fields import checked
from milvaion_worker.protocol import outcomes
from milvaion_worker.protocol.incoming import JobMessage, ScheduledJob
from milvaion_worker.protocol.logs import LogEntry
from milvaion_worker.protocol.outcomes import Completed, Failed, Outcome, Status, TimedOut
from milvaion_worker.protocol.policy import Decision, Finish, RunAgain, decide
from milvaion_worker.runtime.attempt.reporter import AttemptReporter
from milvaion_worker.runtime.lifecycle.event_loop import run_on_new_loop
from milvaion_worker.runtime.telemetry.observers import observers_of
from milvaion_worker.worker import Worker, warmed_app

T = TypeVar("T")

_JOBS_OWN_ERRORS = (Exception, SystemExit, asyncio.CancelledError, JobAborted)
_AVAILABILITY_CHECK_INTERVAL = 1.0


@dataclass(frozen=True, kw_only=True)
class AttemptResult:
    status: Status
    """`FAILED` or `TIMED_OUT` also if a retry would follow, and `RUNNING` after `Defer`."""
    result: Any
    """What the job returned, after a round trip through JSON."""
    error: str | None
    logs: list[LogLine]
    retry_in: float | None
    """Seconds until the worker would run it again."""
    retry_after: datetime | None
    """From `RetryAfter`: when Milvaion would run a workflow step again."""
    dead_lettered: bool


def run_job(
    worker: Worker,
    name: str,
    data: Any = None,
    *,
    retry_count: int = 0,
    overrides: Overrides | None = None,
    isolated: bool = False,
) -> AttemptResult:
    """Run one attempt through the worker's own decoding, hooks and retry policy.

    It runs in the calling process with no timeout, so mocks and breakpoints work. With
    `isolated=True` it runs as in production. `overrides` maps a factory to its replacement.
    """
    app = warmed_app(worker, overrides, in_process=not isolated)
    job = find_job(app, name)
    retry_count = checked("retry_count", retry_count, kinds.whole_number(0))
    body = job_body(job, to_json(data))
    request = RunRequest(job.name, str(uuid.uuid4()), retry_count, body, {})
    entries: list[LogItem] = []
    began = time.monotonic()
    if isolated:
        only_this_job = replace(app, jobs={job.name.lower(): job})
        with prepared_executor(only_this_job) as make_executor:
            work = _run_isolated(only_this_job, make_executor, job, request, entries.append)
            outcome = _off_any_loop(lambda: run_on_new_loop(work))
    else:
        outcome = _off_any_loop(lambda: _run_here(app, request, entries.append))
    duration = time.monotonic() - began
    decision = decide(outcome, retry_count, job.policy)

    logs = _LogCollector()
    message = JobMessage(request.occurrence_id, retry_count, None, ScheduledJob(request.body))
    with observers_of(app) as (logger, listeners):
        reporter = AttemptReporter(job.name, message, logs, logger, listeners)
        reporter.started(is_redelivered=False)
        for entry in entries:
            reporter.on_log(entry)
        reporter.finished(outcome, decision, duration)
    return _describe(outcome, decision, logs.lines)


def _run_here(app: App, request: RunRequest, sink: LogSink) -> Outcome:
    for_the_caller: list[BaseException] = []

    def watch(_ctx: JobContext) -> Iterator[None]:
        try:
            yield
        except _JOBS_OWN_ERRORS:
            raise
        except BaseException as error:  # Ctrl+C, pytest.fail() or the test's own timeout.
            for_the_caller.append(error)
            raise

    with (
        logging_bridge.installed(app.options.job_log_level),
        closing(Invoker(replace(app, hooks=(watch, *app.hooks)), alone_in_process=True)) as invoker,
    ):
        outcome = invoker.run(request, JobLog(sink), StopRequest(cooperative=True))
    if for_the_caller:
        raise for_the_caller[0]
    return outcome


async def _run_isolated(
    app: App, make_executor: MakeExecutor, job: Job, request: RunRequest, sink: LogSink
) -> Outcome:
    loop = asyncio.get_running_loop()
    executor = make_executor(app)
    stop: asyncio.Future[AbortReason] = loop.create_future()
    async with serving(executor) as service:
        with closing(executor.reserve(job)) as reservation:
            while not reservation.ready.done():
                await asyncio.wait((reservation.ready,), timeout=_AVAILABILITY_CHECK_INTERVAL)
                if service.done():
                    service.result()
                if not reservation.ready.done() and (problem := executor.why_unavailable()):
                    raise RuntimeError(f"The job cannot start: {problem}.")
            began = loop.time()
            if job.timeout:
                loop.call_later(job.timeout, stop.set_result, "timeout")
            outcome = await reservation.run(request, sink, stop)
            duration = loop.time() - began
    if isinstance(outcome, outcomes.Interrupted) and stop.done():
        return outcomes.timed_out(job.timeout, duration, outcome.detail)
    return outcome


def _off_any_loop(work: Callable[[], T]) -> T:
    """Run `work` outside an async test's event loop, in which a job's own loop cannot run."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass  # `work` is called below, or this error would be chained to the job's exceptions.
    else:
        return _in_thread(work)
    return work()


def _in_thread(work: Callable[[], T]) -> T:
    """Use a daemon thread, not a pool, so that a hung job cannot outlast the test's timeout."""
    ended: Future[T] = Future()

    def run() -> None:
        try:
            ended.set_result(work())
        except BaseException as error:
            ended.set_exception(error)

    thread = threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=True)
    thread.start()
    thread.join()
    return ended.result()


def _describe(outcome: Outcome, decision: Decision, logs: list[LogLine]) -> AttemptResult:
    finish = decision if isinstance(decision, Finish) else Finish(Status.RUNNING)
    status, error, result = finish.status, finish.exception, None
    if isinstance(outcome, Completed):
        result = guess_result(outcome.result) if outcome.is_json else outcome.result
    elif isinstance(outcome, Failed | TimedOut):
        status = Status.FAILED if isinstance(outcome, Failed) else Status.TIMED_OUT
        error = error or outcome.error
    return AttemptResult(
        status=status,
        result=result,
        error=error,
        logs=logs,
        retry_in=decision.delay if isinstance(decision, RunAgain) else None,
        retry_after=finish.retry_after,
        dead_lettered=finish.dead_letter is not None,
    )


class _LogCollector:
    is_full = False

    def __init__(self) -> None:
        self.lines: list[LogLine] = []

    def add(self, occurrence_id: str, entry: LogEntry) -> None:
        line = LogLine(
            timestamp=datetime.fromtimestamp(entry.timestamp, UTC),
            level=entry.level,
            message=entry.message,
            category=entry.category,
            data=entry.data,
        )
        self.lines.append(line)
