"""A run of a workflow, as the caller who triggered or found it sees it."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from milvaion_worker.client.backend import Backend
from milvaion_worker.client.polling import poll
from milvaion_worker.client.records import ENDED
from milvaion_worker.client.workflow_results import StepResult, StepResults, WorkflowResult
from milvaion_worker.errors import InvalidRequestError
from milvaion_worker.jobs.data.decoding import UnfitData
from milvaion_worker.jobs.data.dispatch_data import dispatch_data, holds_secret_reference
from milvaion_worker.jobs.registration.target import Target
from milvaion_worker.jobs.running.coroutines import complete
from milvaion_worker.jobs.workflows.workflow import Workflow
from milvaion_worker.options import Duration, kinds
from milvaion_worker.options.fields import checked_argument
from milvaion_worker.protocol.incoming import read_data
from milvaion_worker.protocol.outcomes import Status

if TYPE_CHECKING:
    from milvaion_worker.client.rest.workflows.runs import WorkflowRunHandle


class AsyncWorkflowRun:
    """One run of a workflow."""

    def __init__(
        self,
        backend: Backend,
        handle: "WorkflowRunHandle",
        name: str,
        declared: Workflow[Any] | None,
    ) -> None:
        self.id = handle.id
        """The id that `get_workflow_run` takes."""
        self.workflow_name = name
        self._backend = backend
        self._handle = handle
        steps = declared._steps.values() if declared else ()
        self._targets = {step._name: step._plan.target for step in steps}

    async def status(self) -> Status:
        status = await self._handle.status_if_open()
        return (await self._handle.state()).status if status is None else status

    async def steps(self) -> StepResults:
        """As they are now. One that has not been sent to its worker is `QUEUED`."""
        return self._decoded(await self._handle.state()).steps

    async def cancel(self) -> bool:
        """Stop the steps under way, and skip the rest. `False` if it had ended in another way."""
        return await self._handle.cancel()

    async def wait(self, timeout: Duration | None = None) -> WorkflowResult:
        """Return the outcome, whatever it is. Raises `TimeoutError` only at the deadline."""
        return await self._watch(timeout, None)

    def __repr__(self) -> str:
        return f"<AsyncWorkflowRun {self.id}>"

    async def _watch(
        self, timeout: Duration | None, show: Callable[[StepResults], object] | None
    ) -> WorkflowResult:
        async def check(deadline: float) -> WorkflowResult | str:
            status = None if show else await self._handle.status_if_open(deadline)
            if status is None:
                state = await self._handle.state(deadline)
                if show:
                    show(state.steps)
                if (status := state.status) in ENDED:
                    return state
            return f"is still {status.name}."

        subject = f"The run {self.id} of {self.workflow_name}"
        waited_for = list(self._targets.values())
        return self._decoded(await poll(self._backend, waited_for, subject, check, timeout))

    def _decoded(self, state: WorkflowResult) -> WorkflowResult:
        steps = {
            name: _decoded(step, self._targets.get(name) or Target(name))
            for name, step in state.steps.items()
        }
        return replace(state, steps=StepResults(steps))


class WorkflowRun:
    """One run of a workflow."""

    def __init__(self, run: AsyncWorkflowRun) -> None:
        self.id = run.id
        """The id that `get_workflow_run` takes."""
        self.workflow_name = run.workflow_name
        self._run = run

    def status(self) -> Status:
        return complete(self._run.status())

    def steps(self) -> StepResults:
        """As they are now. One that has not been sent to its worker is `QUEUED`."""
        return complete(self._run.steps())

    def cancel(self) -> bool:
        """Stop the steps under way, and skip the rest. `False` if it had ended in another way."""
        return complete(self._run.cancel())

    def wait(self, timeout: Duration | None = None) -> WorkflowResult:
        """Return the outcome, whatever it is. Raises `TimeoutError` only at the deadline."""
        return complete(self._run.wait(timeout))

    def __repr__(self) -> str:
        return f"<WorkflowRun {self.id}>"


def name_of_workflow(workflow: Workflow[Any] | str) -> str:
    if isinstance(workflow, Workflow):
        return workflow.name
    if not isinstance(workflow, str):
        raise InvalidRequestError("Pass a workflow or its name. A job is started with dispatch().")
    name: str = checked_argument("The workflow's name", workflow, kinds.TEXT)
    return name


def checked_input(workflow: Workflow[Any] | str, given: Any) -> str:
    """The JSON of it as it was given, since steps decode it again. Raises `InvalidRequestError`."""
    raw_input = dispatch_data(given, allow_secret_references=True)
    if isinstance(workflow, Workflow) and workflow._input_decoder:
        try:
            workflow._input_decoder.check(read_data(raw_input), raw_input)
        except UnfitData as problem:
            raise InvalidRequestError(
                f"The input does not fit {workflow.name}: {problem}"
            ) from None
    if holds_secret_reference(raw_input):
        raise InvalidRequestError(
            "The input holds {{secret:...}}, which Milvaion would replace with that secret. "
            "If a step needs a secret, put the reference among that step's constants."
        )
    return raw_input


def _decoded(step: StepResult[Any], target: Target) -> StepResult[Any]:
    try:
        return replace(step, result=target.result_decoder.decode(step.result))
    except UnfitData as problem:  # Raising would cost the caller all other results.
        error = f"Its result does not have the type that {target.name} declares: {problem}."
        return replace(step, result=None, error=error)
