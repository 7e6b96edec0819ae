"""The job that a name, a handler or a `JobRef` stands for."""

import inspect
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Any, Self

from milvaion_worker.errors import InvalidRequestError
from milvaion_worker.jobs.data.decoding import UnfitData
from milvaion_worker.jobs.data.results import ResultDecoder
from milvaion_worker.jobs.registration.definition import JobDefinition, live_definitions
from milvaion_worker.jobs.registration.job_ref import AnyJob, JobRef
from milvaion_worker.jobs.registration.signature import name_of
from milvaion_worker.options import kinds
from milvaion_worker.options.fields import checked_argument
from milvaion_worker.protocol.incoming import read_data
from milvaion_worker.protocol.payload import read_payload

_UNTYPED = ResultDecoder(Any)


@dataclass(frozen=True)
class Target:
    name: str
    worker_id: str | None = None
    """`None` stands for the client's worker."""
    data_check: Callable[[Any, str | None], None] | None = None
    """Takes the data and its JSON, and raises `UnfitData`."""
    result_decoder: ResultDecoder = _UNTYPED
    declaration: JobDefinition | JobRef | None = None

    @classmethod
    def of(cls, job: JobDefinition) -> Self:
        return cls(job.name, job.worker_id, job.check_data, job.result_decoder, job)

    def check_data(self, payload: str) -> None:
        """Raises `InvalidRequestError` unless the job would receive all of the data."""
        if self.data_check is None:
            return
        raw_data = read_payload(payload).raw_data
        try:
            self.data_check(read_data(raw_data), raw_data)
        except UnfitData as problem:
            raise InvalidRequestError(f"The data does not fit {self.name}: {problem}") from None


def target_of(job: AnyJob, preferred: Collection[JobDefinition] = ()) -> Target:
    """A handler is looked up in `preferred`, and then among all jobs of this process."""
    if isinstance(job, JobRef):
        return Target(job.name, job.worker_id, job._data_decoder.check, job._result_decoder, job)
    if not callable(job):
        return Target(checked_argument("The job's name", job, kinds.TEXT))
    return Target.of(_definition_of(job, preferred))


def title_of(job: AnyJob) -> object:
    """What an error calls a job that may not have been found."""
    return name_of(job) if callable(job) else getattr(job, "name", job)


def _definition_of(
    handler: Callable[..., Any], preferred: Iterable[JobDefinition]
) -> JobDefinition:
    found = _with_handler(handler, list(preferred)) or _with_handler(handler, live_definitions())
    if not found:
        raise InvalidRequestError(
            f"{name_of(handler)} is not the handler of any job. Register it with @jobs.job(...), "
            "or pass the job's name or a JobRef."
        )
    if len({(each.name, each.worker_id) for each in found}) > 1:
        places = sorted({f"{each.name!r} at {each.location}" for each in found})
        raise InvalidRequestError(
            f"{name_of(handler)} is the handler of {' and of '.join(places)}. "
            "Pass the job's name or a JobRef."
        )
    return found[0]


def _with_handler(
    handler: Callable[..., Any], definitions: list[JobDefinition]
) -> list[JobDefinition]:
    """A decorator above `@jobs.job` leaves the module with a wrapper of the registered handler."""

    def matches(function: object) -> list[JobDefinition]:
        return [each for each in definitions if each.handler == function]

    return matches(inspect.unwrap(handler, stop=matches))
