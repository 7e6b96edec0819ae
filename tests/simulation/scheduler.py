"""Milvaion's part: it dispatches jobs, takes their statuses, and repeats failed workflow steps."""

import functools
import json
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

from milvaion_worker.protocol.incoming import JobMessage, ScheduledJob, read_job
from milvaion_worker.protocol.outcomes import Status
from milvaion_worker.protocol.payload import RunOptions, write_payload
from tests.simulation.clock import EPOCH

JOB_NAME = "SimulatedJob"
_REPEAT_AFTER = 0.15
_ANY_ID = "00000000-0000-0000-0000-000000000001"
_ANY_BODY = json.dumps({"id": _ANY_ID, "jobNameInWorker": JOB_NAME}).encode()


@dataclass(frozen=True)
class Content(JobMessage):
    headers: dict = field(default_factory=dict)


@dataclass(eq=False)
class Work:
    """A dispatch or a retry, of which the broker may hold several copies."""

    occurrence: "Occurrence"
    number: int
    message: Content
    dispatched_at: float
    is_retry: bool
    statuses: list["Report"] = field(default_factory=list)
    key: str = ""
    receivers: set[str] = field(default_factory=set)
    has_dead_letter: bool = False
    retried_at: float | None = None

    def __str__(self):
        return f"{self.occurrence.id}.{self.occurrence.works.index(self) + 1}"

    @property
    def finals(self):
        return [report for report in self.statuses if report.status is not Status.RUNNING]


class Report(NamedTuple):
    work: Work
    status: Status
    sender: object
    sent_at: float
    is_stale: bool
    """The broker had taken the work away from the sender."""
    had_lease: bool
    doubt: str | None
    """What kept the sender from knowing whether the work was still its own."""
    arrived_at: float = 0.0


@dataclass(eq=False)
class Occurrence:
    id: str
    job: object
    works: list[Work] = field(default_factory=list)
    starts: int = 0
    was_repeated: bool = False
    last_report: Report | None = None

    @property
    def expires_at(self):
        return EPOCH + self.job.at + self.job.expires_after

    @property
    def finals(self):
        return [report for work in self.works for report in work.finals]

    def begin_run(self):
        self.starts += 1
        return self.job.runs[min(self.starts, len(self.job.runs)) - 1]


def content_of(occurrence_id, job, headers):
    read = read_job(_ANY_BODY, headers | {"OccurrenceId": _ANY_ID})
    facts = read.retry_count, read.not_before, job, read.follows_attempt, read.held_since
    return Content(occurrence_id, *facts, headers=headers)


@functools.lru_cache
def _definition(number, expires_at):
    """Each work has a job id of its own, by which its statuses are told apart."""
    job_id = f"00000000-0000-0000-0000-{number + 1:012}"
    data = write_payload("null", RunOptions(expires_at=expires_at if expires_at < inf else None))
    return ScheduledJob(json.dumps({"id": job_id, "jobNameInWorker": JOB_NAME, "jobData": data}))


class Scheduler:
    def __init__(self, world):
        self.occurrences = [
            Occurrence(f"job{number}", job) for number, job in enumerate(world.scenario.jobs, 1)
        ]
        self.works = {}
        self.undispatched = 0
        self._world = world
        for occurrence in self.occurrences:
            self._dispatch_at(occurrence.job.at, occurrence)

    def new_work(self, occurrence, dispatched_at, headers=None):
        """Only a retry has headers."""
        job = _definition(len(self.works), occurrence.expires_at)
        message = content_of(occurrence.id, job, headers or {})
        work = Work(occurrence, len(self.works), message, dispatched_at, bool(headers))
        self.works[job.id] = work
        occurrence.works.append(work)
        return work

    def on_status(self, report):
        now, occurrence = self._world.clock.now, report.work.occurrence
        report = report._replace(arrived_at=now)
        self._world.note("{} is {}, says {}", report.work, report.status.name, report.sender.name)
        report.work.statuses.append(report)
        occurrence.last_report = report
        has_failed = report.status in (Status.FAILED, Status.TIMED_OUT)
        if has_failed and occurrence.job.is_workflow_step and not occurrence.was_repeated:
            occurrence.was_repeated = True
            self._dispatch_at(now + _REPEAT_AFTER, occurrence)

    def _dispatch_at(self, when, occurrence):
        self.undispatched += 1
        self._world.clock.at(when, self._dispatch, occurrence)

    def _dispatch(self, occurrence):
        self.undispatched -= 1
        work = self.new_work(occurrence, EPOCH + self._world.clock.now)
        self._world.note("{} is dispatched", work)
        self._world.broker.add(work)
