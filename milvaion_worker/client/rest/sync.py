"""Brings Milvaion's definitions in line with the app's. Any number of replicas can run it."""

import json
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Any

from milvaion_worker.client.rest.api import Api
from milvaion_worker.client.rest.changes import Change, make_all, raise_first, removal
from milvaion_worker.client.rest.definitions import Definitions, copies_of
from milvaion_worker.client.rest.shapes import JobRow
from milvaion_worker.errors import InvalidRequestError
from milvaion_worker.jobs.registration.app import App
from milvaion_worker.protocol.payload import read_payload


class Sync:
    def __init__(self, api: Api, app: App) -> None:
        self._api = api
        self._definitions = ours = Definitions(app.options.worker_id)
        self._standing = [ours.standing(job.name) for job in app.jobs.values()]
        self._recurring = list(map(ours.recurring, app.schedules))

    async def plan(self) -> tuple[list[Change], list[str]]:
        """The changes, and the names of the schedules that this server cannot take."""
        missing, supported = await self._missing_standing(), await self._supported_schedules()
        return missing + await self._recurring_changes(supported), self._names_not_in(supported)

    async def run(self, on_change: Callable[[Change], object]) -> None:
        async with self._api.definitions_lock():  # Preventing a repeat updates them too.
            await self._run(on_change)

    async def _run(self, on_change: Callable[[Change], object]) -> None:
        raise_first(await make_all(self._api, await self._missing_standing(), on_change))
        supported = await self._supported_schedules()
        if changes := await self._recurring_changes(supported):
            refusals = await make_all(self._api, changes, on_change)
            # Plan again: of replicas that create a schedule at once, only the last sees all copies.
            further = [c for c in await self._recurring_changes(supported) if c not in changes]
            raise_first(refusals + await make_all(self._api, further, on_change))
        if names := self._names_not_in(supported):
            raise InvalidRequestError(why_unsupported(names))

    def _names_not_in(self, supported: list[dict[str, Any]]) -> list[str]:
        return [wanted["displayName"] for wanted in self._recurring if wanted not in supported]

    async def _missing_standing(self) -> list[Change]:
        """Only creates. A duplicate standing definition is harmless and may hold history."""
        rows = await self._api.jobs_with_prefix(self._definitions.prefix("dispatch"))
        missing = [wanted for wanted in self._standing if not copies_of(wanted, rows)]
        return [Change("create", d["displayName"], "for dispatches", fields=d) for d in missing]

    async def _supported_schedules(self) -> list[dict[str, Any]]:
        """The schedules that this server can run at the right time."""
        in_utc = [wanted for wanted in self._recurring if wanted["timeZoneId"] == "UTC"]
        if in_utc != self._recurring and await self._api.lacks_time_zones():
            return in_utc
        return self._recurring

    async def _recurring_changes(self, recurring: list[dict[str, Any]]) -> list[Change]:
        rows = await self._api.jobs_with_prefix(self._definitions.prefix("schedule"))
        return [c for wanted in recurring for c in self._changes(wanted, copies_of(wanted, rows))]

    def _changes(self, wanted: dict[str, Any], copies: list[JobRow]) -> Iterator[Change]:
        name = wanted["displayName"]
        if not copies:
            yield Change("create", name, wanted["cronExpression"], fields=wanted)
            return
        for extra in filter(self._definitions.is_ours, copies[1:]):
            yield removal(extra, "a second copy")
        # Send only what changed: resending even the same cron expression drops a run that is due.
        if fields := _differences(wanted, copies[0]):
            yield Change("update", name, ", ".join(fields), copies[0].id, fields)


def why_unsupported(names: list[str]) -> str:
    return (
        f"This Milvaion server knows no time zones, so {', '.join(names)} would run at the wrong "
        "hour and cannot be synced. Upgrade the server, or give the time in UTC."
    )


def _differences(wanted: dict[str, Any], row: JobRow) -> dict[str, Any]:
    """The fields to update. Never `isActive`, so that an operator's pause survives a deploy."""
    is_same = {
        "cronExpression": row.cron_expression == wanted["cronExpression"],
        "timeZoneId": (row.time_zone_id or "UTC") == wanted["timeZoneId"],
        "jobData": _canonical(row.job_data) == _canonical(wanted["jobData"]),
        "concurrentExecutionPolicy": (
            row.concurrent_execution_policy == wanted["concurrentExecutionPolicy"]
        ),
    }
    return {name: wanted[name] for name, same in is_same.items() if not same}


def _canonical(raw_data: str | None) -> Any:
    """Milvaion stores data as jsonb, so it reads back reformatted."""
    text = read_payload(raw_data).raw_data or "null"
    try:
        return json.loads(text, parse_int=_as_stored, parse_float=_as_stored)
    except ValueError:
        return text


def _as_stored(number: str) -> tuple[str]:
    """A number as jsonb stores it: every digit, but no exponent or negative zero.

    The tuple keeps it from comparing equal to a JSON string.
    """
    return (format(Decimal(number), "zf"),)
