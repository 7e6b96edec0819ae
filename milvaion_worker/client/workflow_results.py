"""What a scheduler tells about a run of a workflow."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Generic, overload

from milvaion_worker.jobs.registration.job_ref import Result
from milvaion_worker.jobs.workflows.workflow import Step
from milvaion_worker.protocol.outcomes import Status


@dataclass(frozen=True, kw_only=True)
class StepResult(Generic[Result]):
    status: Status
    result: Result
    """What the job returned, if it has completed. Otherwise it is `None`, whatever its type."""
    error: str | None
    """`None` if the step has completed, or was skipped by a condition."""
    run_id: str
    """Once the step has been sent, `get_run` takes this, and gives its logs and its progress."""


class StepResults(Mapping[str, StepResult[Any]]):
    """By name, in the order of their declaration. A `Step` is a key too, and gives the type."""

    def __init__(self, by_name: Mapping[str, StepResult[Any]]) -> None:
        self._by_name = by_name

    @overload
    def __getitem__(self, step: str) -> StepResult[Any]: ...
    @overload
    def __getitem__(self, step: Step[Result]) -> StepResult[Result]: ...
    def __getitem__(self, step: str | Step[Any]) -> StepResult[Any]:
        return self._by_name[step._name if isinstance(step, Step) else step]

    def __iter__(self) -> Iterator[str]:
        return iter(self._by_name)

    def __len__(self) -> int:
        return len(self._by_name)

    def __repr__(self) -> str:
        return repr(self._by_name)


@dataclass(frozen=True, kw_only=True)
class WorkflowResult:
    status: Status
    """`COMPLETED` only if each step has completed, or was skipped by a condition."""
    error: str | None
    steps: StepResults
    failed_step: str | None = None
    """The name of the step whose failure ended the run."""
