"""What the embedded scheduler and its worker tell each other, besides a worker's usual reports."""

import json
import uuid
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from milvaion_worker.errors import InvalidRequestError
from milvaion_worker.events import JobEvent
from milvaion_worker.jobs.registration.app import App
from milvaion_worker.jobs.workflows.graph import Graph
from milvaion_worker.options.fields import hint_among
from milvaion_worker.protocol.names import PLACEHOLDER_ID
from milvaion_worker.transports.memory import Queued


@dataclass(frozen=True)
class Registration:
    worker_id: str
    job_names: dict[str, str]
    """By lower-cased name."""
    workflows: Sequence[Graph] = ()
    stand_ins: Collection[tuple[str | None, str]] = ()
    """The worker and the lower-cased name of each `JobRef` that has a handler here."""

    @classmethod
    def of(cls, app: App) -> Self:
        names = {key: job.name for key, job in app.jobs.items()}
        stand_ins = {(job.definition.worker_id, key) for key, job in app.jobs.items()}
        return cls(app.options.worker_id, names, app.workflows, stand_ins)

    def is_recipient(self, worker_id: str, job_name: str) -> bool:
        """Whether a dispatch is for this worker. If its real id is unknown, its jobs decide."""
        has_job = job_name.lower() in self.job_names
        return worker_id == self.worker_id or (self.worker_id == PLACEHOLDER_ID and has_job)

    def check(self, worker_id: str, job_name: str) -> None:
        if self.is_recipient(worker_id, job_name) and job_name.lower() not in self.job_names:
            hint = hint_among(job_name, self.job_names.values())
            raise InvalidRequestError(f"The worker has no job {job_name!r}.{hint}")


class Deliver(NamedTuple):
    occurrence_id: str
    queued: Queued
    due_at: float


class Cancel(NamedTuple):
    occurrence_id: str


@dataclass(frozen=True, kw_only=True)
class JobSkipped(JobEvent):
    """A run cannot run here, and has ended. The worker only shows it."""

    error: str


Command = Deliver | Cancel | JobSkipped


def job_body(job_name: str, raw_data: str | None, *, step_of: str | None = None) -> str:
    """The message that Milvaion would send. `step_of` names the definition of a workflow's step."""
    fields = {
        "id": str(uuid.uuid5(uuid.NAMESPACE_OID, job_name)),
        "displayName": step_of or job_name,
        "jobNameInWorker": job_name,
        "jobData": raw_data,
    }
    return json.dumps(fields | {"executeAt": "0001-01-01T00:00:00"} if step_of else fields)
