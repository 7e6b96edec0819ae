"""`run_job`: a single attempt at a job, with no broker or retries, and what came of it."""

import time
import uuid
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from types import NoneType
from typing import Any, Generic, NamedTuple, TypedDict, Unpack, overload

from milvaion_worker.client.records import LogLine, decode_data
from milvaion_worker.errors import UnexpectedReplyError
from milvaion_worker.jobs.data.decoding import UnfitData
from milvaion_worker.jobs.data.encoding import to_json
from milvaion_worker.jobs.data.results import guess_result
from milvaion_worker.jobs.registration.job_ref import (
    AnyJob,
    AsyncJobWithData,
    AsyncJobWithoutData,
    Data,
    JobData,
    JobWithData,
    JobWithoutData,
    Result,
)
from milvaion_worker.jobs.registration.signature import Overrides
from milvaion_worker.jobs.registration.target import Target, target_of
from milvaion_worker.jobs.running.checkpoints import decode_checkpoint, encode_checkpoint
from milvaion_worker.jobs.running.current import as_local_clients
from milvaion_worker.jobs.running.invoker import RunRequest
from milvaion_worker.jobs.running.job_log import CheckpointSaved, LogItem
from milvaion_worker.local_scheduler.embedded import EmbeddedScheduler
from milvaion_worker.local_scheduler.link import Link, with_local_clients
from milvaion_worker.local_scheduler.messages import Registration, job_body
from milvaion_worker.local_scheduler.one_attempt import run_here, run_isolated
from milvaion_worker.options import kinds
from milvaion_worker.options.fields import checked
from milvaion_worker.protocol.incoming import JobMessage, ScheduledJob
from milvaion_worker.protocol.logs import LogEntry
from milvaion_worker.protocol.outcomes import Completed, Failed, Outcome, Status, TimedOut
from milvaion_worker.protocol.policy import Decision, Finish, RunAgain, decide
from milvaion_worker.protocol.progress import Progress, read_progress
from milvaion_worker.runtime.attempt.reporter import AttemptReporter
from milvaion_worker.runtime.telemetry.observers import observers_of
from milvaion_worker.worker import Worker, warmed_app

_WHY_NOTHING_RUNS = (
    "run_job runs no follow-up job, and lists it in `dispatched`. LocalScheduler runs them."
)


class Dispatched(NamedTuple):
    job_name: str
    data: Any
    """As plain JSON values."""


@dataclass(frozen=True, kw_only=True)
class AttemptResult(Generic[Result]):
    status: Status
    """`FAILED` or `TIMED_OUT` also if a retry would follow, and `RUNNING` after `Defer`."""
    result: Result
    """What the job returned, after a round trip through JSON. `None` unless it has completed."""
    error: str | None
    logs: list[LogLine]
    retry_in: float | None
    """Seconds until the worker would run it again."""
    retry_after: datetime | None
    """From `RetryAfter`: when Milvaion would run a workflow step again."""
    dead_lettered: bool
    dispatched: list[Dispatched] = field(default_factory=list)
    """What the job dispatched through `ctx.client`, in order. None of it has run."""
    checkpoint: Any = None
    """The last that the job saved, also if it has completed, or else the one that it was given."""
    progress: Progress | None = None
    """What the job last passed to `ctx.progress`."""


class _Keywords(TypedDict, total=False):
    retry_count: int
    overrides: Overrides | None
    isolated: bool
    checkpoint: Any


@overload
def run_job(
    worker: Worker, name: str, data: Any = None, **options: Unpack[_Keywords]
) -> AttemptResult[Any]: ...
@overload
def run_job(
    worker: Worker,
    name: AsyncJobWithData[Data, Result],
    data: JobData[Data],
    **options: Unpack[_Keywords],
) -> AttemptResult[Result]: ...
@overload
def run_job(
    worker: Worker,
    name: JobWithData[Data, Result],
    data: JobData[Data],
    **options: Unpack[_Keywords],
) -> AttemptResult[Result]: ...
@overload
def run_job(
    worker: Worker, name: AsyncJobWithoutData[Result], **options: Unpack[_Keywords]
) -> AttemptResult[Result]: ...
@overload
def run_job(
    worker: Worker, name: JobWithoutData[Result], **options: Unpack[_Keywords]
) -> AttemptResult[Result]: ...
def run_job(
    worker: Worker,
    name: AnyJob,
    data: Any = None,
    *,
    retry_count: int = 0,
    overrides: Overrides | None = None,
    isolated: bool = False,
    checkpoint: Any = None,
) -> AttemptResult[Any]:
    """Run one attempt through the worker's own decoding, hooks and retry policy.

    `name` is the job's name, its handler or a `JobRef`. With a handler or a `JobRef`, the data is
    checked first and the result has its type.

    It runs in the calling process with no timeout, so mocks and breakpoints work. With
    `isolated=True` it runs as in production. `overrides` maps a factory to its replacement.
    The job finds `checkpoint` in `ctx.checkpoint`, as if an earlier attempt had saved it.
    """
    app = warmed_app(worker, overrides, in_process=not isolated)
    target = None if isinstance(name, str) else target_of(name, app.clients.jobs)
    job_name, registration = target.name if target else str(name), Registration.of(app)
    registration.check(app.options.worker_id, job_name)
    job = app[job_name]
    retry_count = checked("retry_count", retry_count, kinds.whole_number(0))
    raw_data = to_json(data)
    if target:
        target.check_data(raw_data)
    body, given = job_body(job.name, raw_data), encode_checkpoint(checkpoint)
    request = RunRequest(job.name, str(uuid.uuid4()), retry_count, body, {}, given)
    scheduler = EmbeddedScheduler(why_nothing_runs=_WHY_NOTHING_RUNS)
    scheduler.attach(registration)
    entries: list[LogItem] = []
    began = time.monotonic()
    outcome = (run_isolated if isolated else run_here)(app, scheduler, request, entries.append)
    duration = time.monotonic() - began
    decision = decide(outcome, retry_count, job.policy)

    runs = list(scheduler.store.occurrences.values())
    logs = _LogCollector()
    message = JobMessage(request.occurrence_id, retry_count, None, ScheduledJob(request.body))
    for_listeners = with_local_clients(app, Link(None, scheduler)).clients
    with as_local_clients(for_listeners), observers_of(app) as (logger, listeners):
        reporter = AttemptReporter(job.name, message, logs, logger, listeners)
        reporter.started(is_redelivered=False)
        for entry in entries:
            reporter.on_log(entry)
        reporter.finished(outcome, decision, duration)
    dispatched = [Dispatched(run.job_name, decode_data(run.job_data)) for run in runs]
    saved = [entry.text for entry in entries if isinstance(entry, CheckpointSaved)]
    shown = (read_progress(line.category, line.data) for line in reversed(logs.lines))
    return replace(
        _describe(outcome, decision, target, logs.lines, dispatched),
        checkpoint=decode_checkpoint(saved[-1] if saved else given),
        progress=next(filter(None, shown), None),
    )


def _describe(
    outcome: Outcome,
    decision: Decision,
    target: Target | None,
    logs: list[LogLine],
    dispatched: list[Dispatched],
) -> AttemptResult[Any]:
    finish = decision if isinstance(decision, Finish) else Finish(Status.RUNNING)
    status, error, result = finish.status, finish.exception, None
    if isinstance(outcome, Completed):
        result = _result_of(outcome, target)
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
        dispatched=dispatched,
    )


def _result_of(outcome: Completed, target: Target | None) -> Any:
    if not target:
        return guess_result(outcome.result) if outcome.is_json else outcome.result
    try:
        result = target.result_decoder.decode(outcome.result)
    except UnfitData as problem:
        raise UnexpectedReplyError(
            f"{target.name} has completed, but its result does not have the type that it "
            f"declares: {problem}. Given the job's name, run_job reads it with no type."
        ) from None
    # Unlike a client, this knows that the job returned text, even if that reads as JSON.
    is_read_as_json = type(result) in (NoneType, bool, int, float, str, list, dict)
    return outcome.result if is_read_as_json and not outcome.is_json else result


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
