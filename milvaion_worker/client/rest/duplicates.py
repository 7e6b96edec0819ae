"""From a duplicate to the run that it repeats."""

import dataclasses

from msgspec.structs import replace

from milvaion_worker.client.records import StoredResult
from milvaion_worker.client.rest.api import Api
from milvaion_worker.client.rest.shapes import OccurrenceRow
from milvaion_worker.errors import NotFoundError
from milvaion_worker.protocol.outcomes import Status, original_named_in


def may_be_duplicate(row: OccurrenceRow) -> bool:
    """A row of a list has no text, so only the run's details can tell."""
    return row.status is Status.CANCELLED


def outcome_for(run_id: str, original_id: str, outcome: StoredResult) -> StoredResult:
    return dataclasses.replace(outcome, duplicate_of=None if run_id == original_id else original_id)


async def original_details(api: Api, run_id: str, deadline: float) -> OccurrenceRow:
    """The details of the run or, if it is a duplicate, of its original. Raises `NotFoundError`."""
    next_id, duplicates = run_id, {}
    while row := await api.occurrence(next_id, deadline):
        duplicates[next_id] = row
        if not (original_id := original_named_in(row.status, row.exception)):
            return row
        if original_id in duplicates:
            # Redeliveries have swapped the roles, and the run that now has the key has not ended.
            return replace(duplicates[run_id], status=Status.UNKNOWN)
        next_id = original_id
    if duplicates:
        raise NotFoundError(f"The run {run_id} repeats the run {next_id}, which has been deleted.")
    raise NotFoundError(f"The run {run_id} has been deleted.")
