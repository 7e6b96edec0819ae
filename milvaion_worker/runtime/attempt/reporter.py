"""Tells the dashboard's log, the console and the app's listeners what an attempt does."""

import logging
from datetime import UTC, datetime
from typing import Any, Protocol

from milvaion_worker import events
from milvaion_worker.jobs.running.job_log import Dropped, LogItem, Note, ProgressMade
from milvaion_worker.protocol import logs
from milvaion_worker.protocol.incoming import JobMessage
from milvaion_worker.protocol.limits import LONGEST_NAME
from milvaion_worker.protocol.logs import USER_CATEGORY, LogEntry
from milvaion_worker.protocol.outcomes import Duplicate, Expired, Failed, Outcome, Status, TimedOut
from milvaion_worker.protocol.policy import Decision, Finish, Requeue, RunAgain
from milvaion_worker.protocol.progress import Progress, progress_entry
from milvaion_worker.protocol.text import shorten
from milvaion_worker.runtime.telemetry.observers import Listeners
from milvaion_worker.transports.interface import Logger

_LEVELS = {
    "Debug": logging.DEBUG,
    "Information": logging.INFO,
    "Warning": logging.WARNING,
    "Error": logging.ERROR,
}
_CONSOLE_CHARACTERS = 2000
_DUPLICATE = "a redelivery of a run that is over"


class JobFailure(Exception):
    """Brings a job's error to a formatter, which puts it where it puts any traceback."""

    __module__ = "milvaion_worker"


class LogDestination(Protocol):
    @property
    def is_full(self) -> bool: ...

    def add(self, occurrence_id: str, entry: LogEntry) -> None: ...


class AttemptReporter:
    def __init__(
        self,
        job_name: str,
        message: JobMessage,
        shipper: LogDestination,
        logger: Logger,
        listeners: Listeners,
        *,
        logs_tracebacks: bool = False,
    ) -> None:
        self._logs_tracebacks = logs_tracebacks
        self._occurrence_id = message.occurrence_id
        self._label = f"{job_name[:LONGEST_NAME]} {message.occurrence_id}"
        self._about = {
            "job_name": job_name[:LONGEST_NAME],
            "occurrence_id": message.occurrence_id,
            "retry_count": message.retry_count,
        }
        self._shipper = shipper
        self._logger = logger
        self._listeners = listeners
        self.has_logged = False
        self.has_finished = False
        self._dropped_by_job = 0
        self._dropped_here = 0

    def started(self, *, is_redelivered: bool) -> None:
        retry_count = self._about["retry_count"]
        self._print(logging.INFO, f"started, retry {retry_count}" if retry_count else "started")
        self._emit(events.JobStarted)
        if is_redelivered:
            self._ship(logs.redelivery_note())

    def held(self, limit: str, *, is_redis_away: bool) -> None:
        note = logs.held_note(limit, is_redis_away=is_redis_away)
        self._print(logging.INFO, f"held by its {limit}")
        self._ship(note)

    def checkpoint_problem(self, warning: str) -> None:
        self._print(logging.WARNING, warning)
        self._ship(LogEntry("Warning", warning, "Checkpoint"))

    def on_log(self, entry: LogItem) -> None:
        """Take a log entry from the job, a note, its progress, or its count of dropped entries."""
        if isinstance(entry, Dropped):
            self._dropped_by_job = entry.count
        elif isinstance(entry, Note):
            self._emit(events.NoteLeft, topic=entry.topic, text=entry.text)
        elif isinstance(entry, ProgressMade):
            self._ship(progress_entry(Progress(entry.done, entry.total, entry.message)))
        elif isinstance(entry, LogEntry):
            self._on_entry(entry)

    def finished(self, outcome: Outcome, decision: Decision, duration: float) -> None:
        self.has_finished = True
        if dropped := self._dropped_by_job + self._dropped_here:
            self._dropped_by_job = self._dropped_here = 0
            self._ship(logs.dropped_note(dropped))
        for note in logs.outcome_notes(outcome, decision):
            self._ship(note)
        retry_in = decision.delay if isinstance(decision, RunAgain) else None
        level, failure = logging.INFO, None
        if isinstance(outcome, Failed | TimedOut):
            level = logging.ERROR if isinstance(decision, Finish) else logging.WARNING
            failure = _failure_of(outcome) if self._logs_tracebacks else None
            raised = outcome.raised if isinstance(outcome, Failed) else None
            self._emit(
                events.JobFailed,
                error=outcome.error,
                error_type=raised and raised.type_name,
                will_retry=not isinstance(decision, Finish),
            )
        elif isinstance(outcome, Expired):
            level = logging.WARNING
        figures = {"outcome": outcome.name, "duration": round(duration, 3)}
        self._print(level, _summary(outcome, decision, duration), failure, **figures)
        status = decision.status if isinstance(decision, Finish) else Status.RUNNING
        self._emit(
            events.JobFinished,
            outcome=outcome.name,
            duration=duration,
            status=status,
            retry_in=retry_in,
            dropped_logs=dropped,
        )

    def dropped(self, *, has_run: bool) -> None:
        what = "an outcome, since another instance has reported the run" if has_run else _DUPLICATE
        self._logger.info("%s: dropped %s", self._occurrence_id, what)

    def internal_error(self, error: Exception) -> None:
        text = "%s: an internal error of the worker"
        self._logger.error(text, self._label, exc_info=error, extra=self._about)

    def _on_entry(self, entry: LogEntry) -> None:
        if self._shipper.is_full:
            self._dropped_here += 1
            return
        self._ship(entry)
        if entry.category == USER_CATEGORY:  # The job has printed its `logging` records itself.
            self._print(_LEVELS[entry.level], shorten(entry.message, _CONSOLE_CHARACTERS))

    def _ship(self, entry: LogEntry) -> None:
        self.has_logged = True
        self._shipper.add(self._occurrence_id, entry)
        self._emit(
            events.JobLogged,
            timestamp=datetime.fromtimestamp(entry.timestamp, UTC),
            level=entry.level,
            message=entry.message,
            category=entry.category,
            data=entry.data,
        )

    def _print(
        self, level: int, text: str, failure: Exception | None = None, **fields: object
    ) -> None:
        self._logger.log(
            level, "%s: %s", self._label, text, exc_info=failure, extra=self._about | fields
        )

    def _emit(self, kind: type[events.JobEvent | events.NoteLeft], **fields: Any) -> None:
        self._listeners.emit(kind, **self._about, **fields)


def _failure_of(outcome: Failed | TimedOut) -> JobFailure:
    """Indented, so that a line break in the job's message cannot forge a line of the log."""
    return JobFailure(outcome.error.replace("\n", "\n  "))


def _summary(outcome: Outcome, decision: Decision, duration: float) -> str:
    if isinstance(outcome, Expired | Duplicate):
        return f"cancelled. {outcome.reason}"
    text = f"{outcome.name.replace('_', ' ')} after {duration:.3f} s"
    if isinstance(outcome, Failed):
        text += f" ({shorten(outcome.summary, _CONSOLE_CHARACTERS)})"
    match decision:
        case RunAgain(delay):
            return f"{text}, runs again in {delay:.1f} s"
        case Requeue():
            return f"{text}, goes back to the queue"
    return f"{text}, dead-lettered" if decision.dead_letter else text
