"""Turns a dispatch into a trigger, or into a one-off job if it is delayed."""

import math
import time
from contextlib import suppress
from typing import Any

from milvaion_worker.client.backend import RunHandle
from milvaion_worker.client.rest.api import Api, is_job_missing
from milvaion_worker.client.rest.definitions import Definitions, copies_of
from milvaion_worker.client.rest.runs import DelayedRun, OccurrenceRun
from milvaion_worker.client.rest.shapes import JobRow
from milvaion_worker.errors import (
    ClientError,
    InvalidRequestError,
    OutcomeUnknownError,
    RefusedError,
    UnavailableError,
)
from milvaion_worker.options.fields import did_you_mean
from milvaion_worker.protocol.payload import read_options
from milvaion_worker.protocol.text import parse_time

_WAIT_FOR_WORKER = 5.0
"""Milvaion creates no job between the stop of a worker's only instance and its next start."""
_PAUSE = 0.25


class Dispatcher:
    def __init__(self, api: Api, worker_id: str, shortest_delay: float | None) -> None:
        self._api = api
        self._shortest_delay = shortest_delay
        self._definitions = Definitions(worker_id)
        self._standing_ids: dict[str, str] = {}
        self._spellings: dict[str, str] = {}

    async def dispatch(self, name: str, raw_data: str, due_at: float | None) -> RunHandle:
        deadline = time.monotonic() + _WAIT_FOR_WORKER
        while True:
            try:
                return await self._send_ignoring_case(name, raw_data, due_at)
            except RefusedError as refusal:
                if not str(refusal).startswith(f"Worker {self._definitions.worker_id} "):
                    raise
                if time.monotonic() >= deadline:
                    raise _explained(refusal) from None
            await self._api.pool.sleep(_PAUSE)

    async def _send_ignoring_case(
        self, name: str, raw_data: str, due_at: float | None
    ) -> RunHandle:
        try:
            return await self._send(self._spellings.get(name, name), raw_data, due_at)
        except RefusedError as refusal:
            if "does not support job type" not in str(refusal):
                raise
            self._spellings[name] = await self._registered_spelling(name, refusal)
        return await self._send(self._spellings[name], raw_data, due_at)

    async def _send(self, name: str, raw_data: str, due_at: float | None) -> RunHandle:
        if due_at:
            return await self._send_delayed(name, raw_data, due_at)
        if known_id := self._standing_ids.get(name):
            try:
                return OccurrenceRun(self._api, await self._api.trigger(known_id, raw_data))
            except RefusedError as refusal:
                if not is_job_missing(refusal):
                    raise
        job_id = await self._standing_id_other_than(known_id, name)
        return OccurrenceRun(self._api, await self._api.trigger(job_id, raw_data))

    async def _send_delayed(self, name: str, raw_data: str, due_at: float) -> DelayedRun:
        # An operator pauses a job through its standing definition, which a one-off would bypass.
        standing = await self._find(self._definitions.standing(name))
        if standing and not standing.is_active:
            raise RefusedError(f"Job is not active: {standing.display_name} is paused.")
        if self._shortest_delay is not None:  # Milvaion would cut off the fraction of a second.
            due_at = math.ceil(max(due_at, time.time() + self._shortest_delay))
            if (read_options(raw_data).expires_at or math.inf) <= due_at:
                raise InvalidRequestError(
                    "The run would expire before its delay is over, since Milvaion delays by "
                    f"whole seconds, and by at least {self._shortest_delay:g}."
                )
        definition = self._definitions.delayed(name, raw_data, due_at)
        job_id = await self._create(definition)
        return DelayedRun(self._api, job_id, parse_time(definition["executeAt"]))

    async def _standing_id_other_than(self, deleted_id: str | None, name: str) -> str:
        definition = self._definitions.standing(name)
        async with self._api.definitions_lock():
            if self._standing_ids.get(name) in (None, deleted_id):
                try:
                    row = await self._find(definition)
                    job_id = row.id if row else await self._create(definition)
                except OutcomeUnknownError:  # Only the definition is in doubt. No job was sent.
                    raise UnavailableError(f"Milvaion failed to set {name} up.") from None
                self._standing_ids[name] = job_id
            return self._standing_ids[name]

    async def _find(self, definition: dict[str, Any]) -> JobRow | None:
        rows = await self._api.jobs_with_prefix(definition["displayName"])
        return next(iter(copies_of(definition, rows)), None)

    async def _create(self, definition: dict[str, Any]) -> str:
        try:
            return await self._api.create_job(definition)
        except OutcomeUnknownError:
            with suppress(ClientError):
                if row := await self._find(definition):
                    return row.id
            raise  # The request may still land, so it is not sent again.

    async def _registered_spelling(self, name: str, refusal: RefusedError) -> str:
        """Workers ignore the case of a job's name, and Milvaion does not."""
        known: list[str] = []
        with suppress(ClientError):  # The API key may have no permission to read workers.
            known = await self._api.job_names_of(self._definitions.worker_id)
        for registered in known:
            if registered.lower() == name.lower():
                return registered
        raise InvalidRequestError(f"{str(refusal).rstrip('.')}.{did_you_mean(name, known)}")


def _explained(refusal: RefusedError) -> RefusedError:
    return RefusedError(
        f"{str(refusal).rstrip('.')}. The worker has to be running for a job's first dispatch and "
        f"for each delayed one, and did not appear within {_WAIT_FOR_WORKER:g} s. If it is "
        "running, check worker_id (MILVAION_WORKER_ID)."
    )
