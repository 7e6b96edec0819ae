"""The job definitions that we keep in Milvaion. They have no unique key, so we go by name."""

import hashlib
import uuid
from dataclasses import dataclass
from typing import Any, Literal

from milvaion_worker.client.rest.shapes import FailedRow, JobRow, WorkflowRow
from milvaion_worker.jobs.registration.schedule import Schedule
from milvaion_worker.protocol.text import format_time, utf16_length

Purpose = Literal["dispatch", "delayed", "schedule", "workflow"]

FIRED_NOTE = "It has fired, and is inactive so that a restart of Milvaion does not run it again."
"""The description that tells a one-off which we deactivated from one that an operator paused."""

_SKIP_OVERLAP, _ALLOW_OVERLAP = 0, 1
_SKIP_MISSED = 0
_PLACEHOLDER_CRON = "0 0 0 29 2 1"
"""Milvaion requires a schedule. This one is 29 February on a Monday, next in 2044."""
_BACKLOG_MINUTES = 60
"""Milvaion shows a run that is queued for longer than this as Unknown."""
SHORTEST_DELAY = 7
"""Milvaion runs a job that is due within 5 s at once, and its clock may be ahead of ours."""
_LONGEST_NAME = 200
KEPT_CHARACTERS = 30
"""How much of a title is still in its definition's name if that name had to be shortened."""


@dataclass(frozen=True)
class Definitions:
    worker_id: str

    def prefix(self, purpose: Purpose) -> str:
        return f"{self.worker_id}/{purpose}/"

    def is_named_for(self, purpose: Purpose, display_name: str | None) -> bool:
        return (display_name or "").startswith(self.prefix(purpose))

    def is_ours(self, row: JobRow | WorkflowRow) -> bool:
        """A definition without our tag belongs to someone else, whatever its name."""
        return self.tag in map(str.strip, (row.tags or "").split(","))

    def standing(self, job_name: str) -> dict[str, Any]:
        """The permanent definition that each undelayed dispatch of the job triggers."""
        return self._common("dispatch", job_name, job_name, "{}") | {
            "cronExpression": _PLACEHOLDER_CRON,
            "concurrentExecutionPolicy": _ALLOW_OVERLAP,
            "zombieTimeoutMinutes": _BACKLOG_MINUTES,
        }

    def delayed(self, job_name: str, raw_data: str, due_at: float) -> dict[str, Any]:
        """A one-off definition for a delayed dispatch, since a trigger cannot be delayed."""
        title = f"{job_name}:{uuid.uuid4().hex}"
        return self._common("delayed", title, job_name, raw_data) | {
            "executeAt": format_time(due_at),
            "zombieTimeoutMinutes": _BACKLOG_MINUTES,
        }

    def recurring(self, schedule: Schedule) -> dict[str, Any]:
        return self._common("schedule", schedule.title, schedule.job_name, schedule.raw_data) | {
            "cronExpression": schedule.cron.expression,
            "timeZoneId": str(schedule.zone),
            "concurrentExecutionPolicy": _SKIP_OVERLAP,
            "missedRunPolicy": _SKIP_MISSED,
        }

    @property
    def tag(self) -> str:
        return f"managed-by:{self.worker_id}"

    def _common(self, purpose: Purpose, title: str, job_name: str, raw_data: str) -> dict[str, Any]:
        return {
            "displayName": _storable(self.prefix(purpose), title),
            "workerId": self.worker_id,
            "selectedJobName": job_name,
            "jobData": raw_data,
            "tags": self.tag,
            # Else five bad payloads in a row would turn the job off for everyone.
            "autoDisableSettings": {"enabled": False},
        }


def copies_of(definition: dict[str, Any], rows: list[JobRow]) -> list[JobRow]:
    """The rows for a definition. Racing replicas may each create one, and all use the first."""
    wanted = definition["displayName"], definition["selectedJobName"]
    return [row for row in rows if (row.display_name, row.job_type) == wanted]


def worker_id_in(name: str | None) -> str:
    """The names of our definitions and workflows begin with their worker's id."""
    return (name or "").partition("/")[0]


def owner_of(record: FailedRow) -> str:
    """The id of the worker whose job has failed."""
    return record.worker_id or worker_id_in(record.job_display_name)


def manager_of(row: JobRow) -> str | None:
    """The id of the worker, if the definition has both our tag and our kind of name."""
    worker_id = worker_id_in(row.display_name)
    return worker_id if Definitions(worker_id).is_ours(row) else None


def is_delayed_dispatch(row: JobRow) -> bool:
    if not (worker_id := manager_of(row)):
        return False
    return Definitions(worker_id).is_named_for("delayed", row.display_name)


def is_marked_fired(one_off: JobRow) -> bool:
    """By the server or by our worker. The mark outlasts the job's occurrence."""
    return bool(one_off.completed_at) or one_off.description == FIRED_NOTE


def _storable(prefix: str, title: str) -> str:
    """Shorten a long name, since Milvaion could not store that job's failed records."""
    if utf16_length(prefix + title) <= _LONGEST_NAME:
        return prefix + title
    digest = hashlib.sha256(title.encode()).hexdigest()[:24]
    return f"{prefix}{title[:KEPT_CHARACTERS]}:{digest}"
