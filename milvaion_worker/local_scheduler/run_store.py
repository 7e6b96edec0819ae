"""The embedded scheduler's record of runs, kept from a worker's messages as Milvaion keeps it."""

import json
import math
from collections import Counter, deque
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, NamedTuple

from milvaion_worker.local_scheduler.records import Definition, FailedRecord, Occurrence
from milvaion_worker.protocol.ids import Ids, time_of
from milvaion_worker.protocol.incoming import RETRY_COUNT_HEADER
from milvaion_worker.protocol.outcomes import Status
from milvaion_worker.protocol.outgoing import Outgoing, Stream
from milvaion_worker.protocol.text import parse_time


class Retention(NamedTuple):
    """How much is kept of the runs that have ended. The one that ended first goes first."""

    runs: float = math.inf
    size: float = math.inf


class RunStore:
    """Each mapping is by id, oldest first. The scheduler's lock guards it all."""

    def __init__(self, retention: Retention, on_end: Callable[[Occurrence], object]) -> None:
        self.definitions: dict[str, Definition] = {}
        self.occurrences: dict[str, Occurrence] = {}
        self.occurrences_of: dict[str, dict[str, Occurrence]] = {}
        """By the id of their definition."""
        self.unfinished: dict[str, Occurrence] = {}
        self.failed: dict[str, FailedRecord] = {}
        self.ids = Ids()
        self._on_end = on_end
        self._recurring_ids: dict[tuple[str, str, str], str] = {}
        self._retention = retention
        self._ended: deque[Occurrence] = deque()
        self._ended_size = 0
        self._endings: Counter[Status] = Counter()

    def counts(self) -> Counter[Status]:
        """Runs that are no longer kept still count."""
        return self._endings + Counter(run.status for run in self.unfinished.values())

    def define(self, definition: Definition) -> Definition:
        """A recurring definition replaces one of the same name, so racing clients share one."""
        definition.id = self.ids.new()
        if definition.cron_expression:
            key = definition.worker_id, definition.display_name, definition.job_type
            definition.id = self._recurring_ids.setdefault(key, definition.id)
        self.definitions[definition.id] = definition
        self.occurrences_of.setdefault(definition.id, {})
        return definition

    def add(self, definition: Definition, job_data: str | None) -> Occurrence:
        """The only run of a one-off definition has that definition's id."""
        run_id = self.ids.new() if definition.cron_expression else definition.id
        run = Occurrence(
            id=run_id,
            job_id=definition.id,
            job_name=definition.job_type,
            worker_id=definition.worker_id,
            created_at=time_of(run_id),
            job_data=job_data,
            due_at=definition.execute_at.timestamp() if definition.execute_at else 0,
            size=len(job_data or ""),
        )
        self.occurrences[run_id] = self.unfinished[run_id] = run
        self.occurrences_of[definition.id][run_id] = run
        return run

    def end(self, run: Occurrence, status: Status, exception: str | None = None) -> None:
        del self.unfinished[run.id]
        run.status, run.exception = status, exception
        run.end_time = run.end_time or datetime.now(UTC)
        run.returned = run.final_report = None
        run.size += len(run.result or "") + len(exception or "")
        self._endings[status] += 1
        self._ended.append(run)
        self._ended_size += run.size
        while len(self._ended) > self._retention.runs or self._ended_size > self._retention.size:
            self._forget(self._ended.popleft())
        self._on_end(run)

    def end_as_reported(self, run: Occurrence, report: dict[str, Any]) -> None:
        run.start_time = parse_time(report["startTime"])
        run.end_time = parse_time(report["endTime"])
        run.duration_ms, run.result = report["durationMs"], report["result"]
        run.retry_after = parse_time(report.get("retryAfter"))
        self.end(run, Status(report["status"]), report["exception"])

    def on_message(self, message: Outgoing) -> None:
        match message.stream:
            case Stream.STATUS if run := self.unfinished.get(message.key):
                self._on_status(run, json.loads(message.body))
            case Stream.LOGS:
                lines = json.loads(message.body)["logs"]
                for line in lines:
                    if run := self.unfinished.get(line["occurrenceId"]):
                        run.logs.append(line["log"])
                        run.size += len(message.body) // len(lines)
            case Stream.DEAD_LETTER if run := self.unfinished.get(message.key):
                self._on_dead_letter(run, message)

    def _on_status(self, run: Occurrence, report: dict[str, Any]) -> None:
        if report["status"] == Status.RUNNING:
            run.status = Status.RUNNING
            run.start_time = parse_time(report.get("startTime")) or run.start_time
        else:  # Shown only at the ack, so that whoever sees the end finds the dead job too.
            run.final_report = report

    def _on_dead_letter(self, run: Occurrence, message: Outgoing) -> None:
        run.dead_id = self.ids.new()
        self.failed[run.dead_id] = FailedRecord(
            id=run.dead_id,
            job_id=run.job_id,
            occurrence_id=run.id,
            job_display_name=self.definitions[run.job_id].display_name,
            job_name_in_worker=run.job_name,
            worker_id=run.worker_id,
            job_data=run.job_data,
            exception=json.loads(message.body)["exception"],
            retry_count=int((message.headers or {})[RETRY_COUNT_HEADER]),
            failed_at=datetime.now(UTC),
        )

    def _forget(self, run: Occurrence) -> None:
        self._ended_size -= run.size
        del self.occurrences[run.id], self.occurrences_of[run.job_id][run.id]
        if run.dead_id:
            del self.failed[run.dead_id]
        if run.job_id == run.id:
            del self.definitions[run.id], self.occurrences_of[run.id]
