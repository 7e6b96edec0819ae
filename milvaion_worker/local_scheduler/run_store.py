"""The embedded scheduler's record of runs, kept from a worker's messages as Milvaion keeps it."""

import json
import threading
import uuid
from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from milvaion_worker.client.records import DeadJob, LogLine, Stats, decode_data
from milvaion_worker.protocol.incoming import RETRY_COUNT_HEADER, JobMessage
from milvaion_worker.protocol.outcomes import Status
from milvaion_worker.protocol.outgoing import Outgoing, Stream


@dataclass
class Occurrence:
    job_name: str
    raw_data: str | None = field(repr=False)
    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    status: Status = Status.QUEUED
    result: str | None = None
    error: str | None = None
    logs: list[LogLine] = field(default_factory=list)
    ended: threading.Event = field(default_factory=threading.Event)


class RunStore:
    """The worker's event loop writes it, and any thread reads it."""

    def __init__(self) -> None:
        self.occurrences: dict[str, Occurrence] = {}
        self.dead_jobs: dict[str, DeadJob] = {}
        self.keeps_history = True
        """If false, no logs or dead jobs are kept, and a run is forgotten when it ends."""

    def stats(self) -> Stats:
        counts = Counter(occurrence.status for occurrence in list(self.occurrences.values()))
        return Stats(
            queued=counts[Status.QUEUED],
            running=counts[Status.RUNNING],
            completed=counts[Status.COMPLETED],
            failed=counts[Status.FAILED],
            cancelled=counts[Status.CANCELLED],
            timed_out=counts[Status.TIMED_OUT],
            dead=len(self.unresolved()),
        )

    def unresolved(self) -> list[DeadJob]:
        """Newest first."""
        return [dead for dead in list(self.dead_jobs.values())[::-1] if not dead.resolved]

    def on_message(self, message: Outgoing) -> None:
        match message.stream:
            case Stream.STATUS if occurrence := self.occurrences.get(message.key):
                self._on_status(occurrence, json.loads(message.body))
            case Stream.LOGS if self.keeps_history:
                for line in json.loads(message.body)["logs"]:
                    self._on_log(self.occurrences[line["occurrenceId"]], line["log"])
            case Stream.DEAD_LETTER if self.keeps_history:
                self._on_dead_letter(message, json.loads(message.body))

    def on_ack(self, message: JobMessage) -> None:
        # End the run at the ack, not at its final status, so that its dead letter is there too.
        occurrence = self.occurrences.get(message.occurrence_id)
        if occurrence and occurrence.status is not Status.RUNNING:
            if not self.keeps_history:
                del self.occurrences[occurrence.id]
            occurrence.ended.set()

    def _on_status(self, occurrence: Occurrence, fields: dict[str, Any]) -> None:
        occurrence.result, occurrence.error = fields.get("result"), fields.get("exception")
        occurrence.status = Status(fields["status"])

    def _on_log(self, occurrence: Occurrence, fields: dict[str, Any]) -> None:
        line = LogLine(
            timestamp=datetime.fromisoformat(fields["timestamp"]),
            level=fields["level"],
            message=fields["message"],
            category=fields["category"],
            data=fields["data"],
        )
        occurrence.logs.append(line)

    def _on_dead_letter(self, message: Outgoing, fields: dict[str, Any]) -> None:
        dead = DeadJob(
            id=str(uuid.uuid4()),
            job_name=fields["jobNameInWorker"],
            occurrence_id=message.key,
            data=decode_data(fields["jobData"]),
            error=fields["exception"],
            retry_count=int((message.headers or {})[RETRY_COUNT_HEADER]),
            failed_at=datetime.now(UTC),
        )
        self.dead_jobs[dead.id] = dead
