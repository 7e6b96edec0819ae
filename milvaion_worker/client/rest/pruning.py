"""Finds our job definitions in Milvaion that are no longer needed."""

from datetime import UTC, datetime, timedelta

from milvaion_worker.client.records import ENDED
from milvaion_worker.client.rest.api import Api
from milvaion_worker.client.rest.changes import Change, removal
from milvaion_worker.client.rest.definitions import Definitions, Purpose, copies_of, is_marked_fired
from milvaion_worker.client.rest.shapes import JobRow, OccurrenceRow
from milvaion_worker.errors import PermissionDeniedError
from milvaion_worker.jobs.registration.app import App
from milvaion_worker.protocol.text import parse_time


async def plan_pruning(api: Api, app: App, keep: timedelta) -> list[Change]:
    """A delayed dispatch is kept for `keep` after it ends, and while its dead job is unresolved."""
    definitions = Definitions(app.options.worker_id)

    async def ours(purpose: Purpose) -> list[JobRow]:
        rows = await api.jobs_with_prefix(definitions.prefix(purpose))
        return list(filter(definitions.is_ours, rows))

    schedules = await ours("schedule")
    declared = [r for s in app.schedules for r in copies_of(definitions.recurring(s), schedules)]
    changes = [removal(row, "no longer declared") for row in schedules if row not in declared]

    dead = {record.job_display_name for record in await api.unresolved(definitions.worker_id)}
    cutoff = datetime.now(UTC) - keep
    for row in await ours("delayed"):
        if row.display_name in dead:
            continue
        try:
            runs = await api.occurrences_of(row.id)
        except PermissionDeniedError:
            continue  # Only a run's details would tell whether it has failed or is still going.
        if (runs or is_marked_fired(row)) and all(_ended_before(cutoff, run) for run in runs):
            changes.append(removal(row, "a delayed dispatch that has ended"))
    return changes


def _ended_before(cutoff: datetime, run: OccurrenceRow) -> bool:
    moment = parse_time(run.end_time) or parse_time(run.created_at)
    return run.status in ENDED and moment is not None and moment <= cutoff
