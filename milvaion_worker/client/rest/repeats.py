"""Keeps a restart of an older Milvaion from running our definitions again.

Such a server stores a job's due time only when it is sent one, and at each start it schedules every
active job for that time. So a one-off that has fired runs again, and a schedule fires off its time.
"""

import time
from collections.abc import AsyncIterator
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from msgspec import UNSET

from milvaion_worker.client.rest.definitions import FIRED_NOTE, Definitions
from milvaion_worker.client.rest.shapes import JobRow
from milvaion_worker.protocol.cron import Cron
from milvaion_worker.protocol.text import parse_time

if TYPE_CHECKING:  # A worker loads httpx only if it has an API to call.
    from milvaion_worker.client.rest.api import Api

_MARGIN = 3.0
"""Sending a cron expression drops a run that is due, so none is sent this close to a run."""


async def find_fired(api: "Api", ours: Definitions) -> AsyncIterator[str]:
    """The ids of the definitions that have fired, and that a restart may repeat."""
    if not await api.lacks_time_zones():
        return
    for prefix in (ours.prefix("schedule"), ours.prefix("delayed")):
        for row in await api.jobs_with_prefix(prefix):
            is_candidate = _is_at_risk(row, ours) and not fires_again_at_once(row.cron_expression)
            # Only an occurrence proves a run. If Redis loses its data, no job has a next run.
            if is_candidate and await api.statuses_of(row.id):
                yield row.id


async def prevent(api: "Api", ours: Definitions, job_id: str) -> bool:
    """For a job that has fired. Returns `False` if a run is due, so that it needs another try."""
    async with api.definitions_lock():  # Else this could undo what a sync has just changed.
        if not ((job := await api.job(job_id)) and _is_at_risk(job, ours)):
            return True
        next_run = parse_time(job.execute_at)
        if next_run and next_run.timestamp() <= time.time() + _MARGIN:
            return False
        if cron := job.cron_expression:
            # A late repeat of this request could drop the next run.
            await api.update_job(job_id, {"cronExpression": cron}, is_repeatable=False)
        elif not next_run:  # A one-off that still has one was only triggered by hand.
            await api.update_job(job_id, {"isActive": False, "description": FIRED_NOTE})
        return True


def fires_again_at_once(cron: object) -> bool:
    """Such a schedule cannot be updated safely now, and its next run brings another chance."""
    now = datetime.now(UTC)
    try:
        next_run = next(Cron(str(cron)).times_after(now, UTC))
    except ValueError:  # A one-off has no expression.
        return False
    return (next_run - now).total_seconds() <= _MARGIN


def _is_at_risk(job: JobRow, ours: Definitions) -> bool:
    """A server moves a schedule's due time if it has zones, and marks a one-off if it can."""
    field = job.time_zone_id if job.cron_expression else job.completed_at
    return field is UNSET and job.is_active and ours.is_ours(job)
