"""Starts a run of a workflow, at most once."""

import time
import uuid
from collections.abc import Callable
from contextlib import suppress

from milvaion_worker.client.rest.api import Api
from milvaion_worker.client.rest.lists import Criterion
from milvaion_worker.client.rest.workflows.versions import Catalogue, Version
from milvaion_worker.errors import (
    ClientError,
    InvalidRequestError,
    OutcomeUnknownError,
    RefusedError,
)
from milvaion_worker.jobs.workflows.inputs import Task, spread_input
from milvaion_worker.options.fields import did_you_mean
from milvaion_worker.protocol.workflows import NodeType

WAIT_FOR_SYNC = 5.0
"""A worker that has just started syncs in the background."""
_PAUSE = 0.25
_PAUSES_BEFORE_LOOKUPS = (0.0, 0.2, 0.8)
"""Few and short, since the caller may be serving a web request."""
_PRUNED = ("Workflow not found", "Workflow is not active")


class Triggers:
    """For the workflows of one worker."""

    def __init__(
        self, api: Api, worker_id: str, wait_for_sync: float, warn: Callable[[str], object]
    ) -> None:
        self._api = api
        self._catalogue = Catalogue(api.workflows, worker_id)
        self._wait_for_sync = wait_for_sync
        self._warn = warn
        self._tasks: dict[str, tuple[tuple[str, int], list[Task]]] = {}
        """By the workflow's name: the id and the revision that was last read, with its tasks."""
        self._unsynced: set[str] = set()

    async def trigger(self, name: str, digest: str | None, raw_input: str) -> tuple[str, str]:
        """Returns the run's id, and the workflow's name as it was declared."""
        try:
            return await self._trigger_once(name, digest, raw_input)
        except RefusedError as refusal:
            if not str(refusal).startswith(_PRUNED):
                raise
        return await self._trigger_once(name, digest, raw_input)

    async def _trigger_once(self, name: str, digest: str | None, raw_input: str) -> tuple[str, str]:
        version = await self._choose(name, digest)
        step_data = spread_input(raw_input, await self._tasks_of(version))
        reason = f"milvaion_worker {uuid.uuid4().hex}"
        try:
            return await self._api.workflows.trigger(version.id, step_data, reason), version.name
        except OutcomeUnknownError as error:
            problem = str(error).replace("the job", "the run", 1)
        for pause in _PAUSES_BEFORE_LOOKUPS:
            await self._api.pool.sleep(pause)
            with suppress(ClientError):
                by_reason = Criterion("trigger_reason", reason)
                if run := await self._api.workflows.run_of(version.id, by_reason):
                    return run.id, version.name
        # The request may still land, so it is not sent again.
        raise OutcomeUnknownError(f"{problem} If it has, the run's trigger reason is {reason!r}.")

    async def _choose(self, name: str, digest: str | None) -> Version:
        """Listed anew each time, since an old version takes triggers without complaint."""
        deadline = time.monotonic() + self._wait_for_sync
        while not (current := (versions := await self._catalogue.versions_of(name)).current):
            if time.monotonic() >= deadline:
                raise await self._missing(name)
            await self._api.pool.sleep(_PAUSE)
        if not current.row.is_active:
            raise RefusedError(f"The workflow is paused: {current.title} is not active.")
        chosen = versions.for_caller(digest) or current
        if digest and digest != chosen.digest and digest not in self._unsynced:
            self._unsynced.add(digest)
            self._warn(
                f"Milvaion does not have the workflow {name} as this process declares it, so "
                f"{chosen.title} runs in its place. That is expected only during a deploy."
            )
        return chosen

    async def _tasks_of(self, version: Version) -> list[Task]:
        key = version.id, version.row.version
        known_key, tasks = self._tasks.get(version.name, (None, []))
        if known_key != key:
            if not (stored := await self._api.workflows.get(version.id)):
                raise RefusedError(f"{_PRUNED[0]}: {version.title} has been deleted.")
            tasks = [
                Task(step.id, step.node_config_json, step.job_data_override)
                for step in stored.steps
                if step.node_type == NodeType.TASK
            ]
            self._tasks[version.name] = key, tasks
        return tasks

    async def _missing(self, name: str) -> InvalidRequestError:
        known = [
            each.all[0].name for each in (await self._catalogue.all()).values() if each.current
        ]
        return InvalidRequestError(
            f"The worker {self._catalogue.worker_id} has no workflow {name!r}."
            f"{did_you_mean(name, known)} A worker makes the workflows that it includes known "
            "when it starts, and needs api_url to tell Milvaion."
        )
