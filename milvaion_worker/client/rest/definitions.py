"""The job definitions that we keep in Milvaion. It has no unique key, so their names are ours."""

import hashlib
import math
import time
import uuid
from dataclasses import dataclass
from typing import Any, Literal

from milvaion_worker.client.rest.shapes import JobRow
from milvaion_worker.jobs.registration.schedule import Schedule
from milvaion_worker.protocol.text import format_time, utf16_length

Purpose = Literal["dispatch", "delayed", "schedule"]

_SKIP_OVERLAP, _ALLOW_OVERLAP = 0, 1
_SKIP_MISSED = 0
_HARDLY_EVER = "0 0 0 29 2 1"
"""A definition needs a schedule. This is 29 February on a Monday, next in 2044."""
_BACKLOG_MINUTES = 60
"""A run that is queued for longer shows as Unknown."""
_SHORTEST_DELAY = 7
"""Milvaion runs a job that is due within 5 s at once, and its clock may be ahead of ours."""
_LONGEST_NAME = 200


@dataclass(frozen=True)
class Definitions:
    worker_id: str

    def prefix(self, purpose: Purpose) -> str:
        return f"{self.worker_id}/{purpose}/"

    def is_ours(self, row: JobRow) -> bool:
        """Without our tag it is someone's own job, whatever its name."""
        return self._tag in map(str.strip, (row.tags or "").split(","))

    def standing(self, job_name: str) -> dict[str, Any]:
        """Triggered for each dispatch of the job."""
        return self._common("dispatch", job_name, job_name, "{}") | {
            "cronExpression": _HARDLY_EVER,
            "concurrentExecutionPolicy": _ALLOW_OVERLAP,
            "zombieTimeoutMinutes": _BACKLOG_MINUTES,
        }

    def delayed(self, job_name: str, raw_data: str, delay: float) -> dict[str, Any]:
        """For one dispatch, since a trigger has no delay."""
        title = f"{job_name}:{uuid.uuid4().hex}"
        return self._common("delayed", title, job_name, raw_data) | {
            "executeAt": format_time(math.ceil(time.time() + max(delay, _SHORTEST_DELAY))),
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
    def _tag(self) -> str:
        return f"managed-by:{self.worker_id}"

    def _common(self, purpose: Purpose, title: str, job_name: str, raw_data: str) -> dict[str, Any]:
        return {
            "displayName": _storable(self.prefix(purpose), title),
            "workerId": self.worker_id,
            "selectedJobName": job_name,
            "jobData": raw_data,
            "tags": self._tag,
            # Else five bad payloads in a row would turn the job off for everyone.
            "autoDisableSettings": {"enabled": False},
        }


def copies_of(definition: dict[str, Any], rows: list[JobRow]) -> list[JobRow]:
    """Racing replicas may each have created one. Everyone uses the first."""
    wanted = definition["displayName"], definition["selectedJobName"]
    return [row for row in rows if (row.display_name, row.job_type) == wanted]


def _storable(prefix: str, title: str) -> str:
    """Milvaion cannot store the failed records of a job with a longer name."""
    if utf16_length(prefix + title) <= _LONGEST_NAME:
        return prefix + title
    return f"{prefix}{title[:30]}:{hashlib.sha256(title.encode()).hexdigest()[:24]}"
