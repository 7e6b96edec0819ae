"""A workflow and its steps, each checked as it is declared."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Generic, TypeAlias, TypedDict, Unpack, overload

from milvaion_worker.errors import ConfigurationError
from milvaion_worker.jobs.data.decoding import DataDecoder
from milvaion_worker.jobs.registration.call_site import calling_place
from milvaion_worker.jobs.registration.definition import JobDefinition
from milvaion_worker.jobs.registration.job_ref import AnyAsyncJob, AnyJob, Data, Result
from milvaion_worker.jobs.registration.target import Target, target_of, title_of
from milvaion_worker.jobs.workflows import job_types
from milvaion_worker.jobs.workflows.conditions import Condition
from milvaion_worker.jobs.workflows.fields import Field
from milvaion_worker.jobs.workflows.refusals import refusal
from milvaion_worker.jobs.workflows.shapes import Shape, shape_of_type
from milvaion_worker.jobs.workflows.step_data import Path, StepData, read_step_data
from milvaion_worker.protocol.intervals import seconds_in
from milvaion_worker.protocol.limits import INT32_MAX
from milvaion_worker.protocol.text import utf16_length

Span: TypeAlias = timedelta | float | str

_LONGEST_NAME, _LONGEST_STEP_NAME = 60, 190
"""Milvaion's names have up to 200 characters, which must also hold what the SDK adds to them."""


@dataclass(frozen=True, eq=False, kw_only=True)
class StepPlan:
    target: Target
    data: StepData
    nulls: list[Path]
    reads: tuple[str, ...]
    """The names of the steps whose results are in its data or its condition."""
    after: tuple[str, ...]
    when: Condition | None
    delay: int
    location: str


class Step(Field, Generic[Result]):
    """A step of a workflow. It stands for its result, whose fields are `step["name"]`."""

    def __init__(self, workflow: "Workflow[Any]", name: str, plan: StepPlan, result: Shape) -> None:
        super().__init__(workflow, self, result)
        self._name = name
        """Private, or `customer.name` would put the step's name in place of a field."""
        self._plan = plan

    __hash__ = object.__hash__  # type: ignore[assignment]


class _StepKeywords(TypedDict, total=False):
    name: str | None
    after: "Step[Any] | Iterable[Step[Any]]"
    when: Condition | None
    delay: Span | None
    allow_secret_references: bool


class Workflow(Generic[Data]):
    """Jobs that Milvaion runs in order. `workflow()` of a `Worker` or of `Jobs` makes one."""

    def __init__(
        self,
        name: str,
        input_type: Any,
        timeout: Span,
        cron: str | None,
        own_jobs: Mapping[str, JobDefinition],
    ) -> None:
        """Raises `ConfigurationError`. `own_jobs` are its registry's, by lower-cased name."""
        self.name = _checked_name("A workflow's name", name, _LONGEST_NAME)
        self._timeout = _whole_seconds("timeout", timeout, at_least=1)
        self._cron = None if cron is None else _checked_cron(cron, input_type)
        self._input_decoder = None if input_type is None else DataDecoder(input_type)
        self._input = None if input_type is None else Field(self, None, _input_shape(input_type))
        self._location = calling_place()
        self._own_jobs = own_jobs
        self._steps: dict[str, Step[Any]] = {}
        """In the order of their declaration, in which no step comes before one that it needs."""

    @property
    def input(self) -> Field:
        """Stands for what a run is triggered with, whose fields are `input["name"]`."""
        if self._input is None:
            raise refusal(f"read the input of {self.name!r}", "It has none. Declare input=.")
        return self._input

    @overload
    def step(
        self, job: AnyAsyncJob[Result], data: Any = None, **options: Unpack[_StepKeywords]
    ) -> Step[Result]: ...
    @overload
    def step(
        self, job: AnyJob[Result], data: Any = None, **options: Unpack[_StepKeywords]
    ) -> Step[Result]: ...
    def step(
        self,
        job: AnyJob,
        data: Any = None,
        *,
        name: str | None = None,
        after: Step[Any] | Iterable[Step[Any]] = (),
        when: Condition | None = None,
        delay: Span | None = None,
        allow_secret_references: bool = False,
    ) -> Step[Any]:
        """Add a step that runs `job`, and return a stand-in for its result.

        `data` is the workflow's input, an earlier step, or a dict of constants and fields such as
        `price["cents"]`. The step waits for the steps whose results it reads and for those in
        `after`, and then for `delay`. It is skipped if `when` is false, or if it reads a step that
        was skipped. `name` is the job's name by default, and must be unique in the workflow.
        """
        try:
            target = self._target_of(job)
            name = self._free_name(target.name if name is None else name)
            given = read_step_data(data, allow_secret_references=allow_secret_references)
            read = [*given.bindings.values(), *_fields_in(when)]
            if isinstance(data, Step):  # Its result may have no fields.
                read.append(data)
            plan = StepPlan(
                target=target,
                data=given,
                reads=self._steps_behind(read),
                after=self._steps_behind(_checked_steps(after)),
                when=when,
                delay=self._checked_delay(delay),
                nulls=job_types.fit_data(given, target),
                location=calling_place(),
            )
        except ConfigurationError as error:
            title = name or title_of(job)
            raise refusal(f"add the step {title!r} to {self.name!r}", error) from None
        self._steps[name] = Step(self, name, plan, job_types.result_shape(target.declaration))
        return self._steps[name]

    def __repr__(self) -> str:
        return f"<Workflow {self.name}>"

    def _target_of(self, job: AnyJob) -> Target:
        if isinstance(job, Workflow):
            raise ConfigurationError("A workflow cannot be a step. Let a job trigger it.")
        if isinstance(job, str) and (own := self._own_jobs.get(job.lower())):
            return Target.of(own)
        return target_of(job, self._own_jobs.values())

    def _free_name(self, name: str) -> str:
        _checked_name("A step's name", name, _LONGEST_STEP_NAME)
        for other in self._steps.values():
            if other._name.lower() == name.lower():
                raise ConfigurationError(
                    f"The step at {other._plan.location} has that name. Give one of them a name=."
                )
        return name

    def _steps_behind(self, fields: Iterable[Field]) -> tuple[str, ...]:
        names: dict[str, None] = {}
        for each in fields:
            if each._workflow is not self:
                raise ConfigurationError(
                    f"{each!r} belongs to another workflow, {each._workflow.name!r}. "
                    "Add a step for it to this one."
                )
            if each._step is not None:
                names[each._step._name] = None
        return tuple(names)

    def _checked_delay(self, delay: Span | None) -> int:
        seconds = 0 if delay is None else _whole_seconds("delay", delay, at_least=0)
        if seconds >= self._timeout:
            raise ConfigurationError("The run would time out during the delay. Raise its timeout.")
        return seconds


def _fields_in(when: object) -> list[Field]:
    if when is None:
        return []
    if not isinstance(when, Condition):
        raise ConfigurationError(
            f"when takes a comparison, such as step['ok'] == True, not a {type(when).__name__}. "
            "`is` cannot make one."
        )
    return [comparison.field for comparison in when._comparisons]


def _checked_steps(after: object) -> list[Step[Any]]:
    is_several = isinstance(after, Iterable) and not isinstance(after, Field | str)
    steps: list[Any] = list(after) if is_several else [after]  # type: ignore[call-overload]
    if not all(isinstance(each, Step) for each in steps):
        raise ConfigurationError("after takes what step() has returned, as in after=[price].")
    return steps


def _checked_name(what: str, name: object, longest: int) -> str:
    # A colon separates the name from what we add to it.
    text = name if isinstance(name, str) and name.isprintable() else ""
    if ":" not in text and text == text.strip() and 0 < utf16_length(text) <= longest:
        return text
    raise ConfigurationError(
        f"{what} has 1 to {longest} characters, with no colon, no control character and no space "
        "at either end."
    )


def _whole_seconds(what: str, span: Span, *, at_least: int) -> int:
    try:
        seconds = seconds_in(span)
    except ValueError as error:
        raise ConfigurationError(f"With {what}={span!r}, {error}.") from None
    if not (at_least <= seconds <= INT32_MAX and seconds == int(seconds)):
        raise ConfigurationError(f"{what} must be whole seconds, from {at_least} up to 68 years.")
    return int(seconds)


def _checked_cron(cron: str, input_type: Any) -> str:
    from milvaion_worker.protocol.cron import Cron

    if input_type is not None:
        raise ConfigurationError(
            "The runs of a cron get no input. Remove input=, or schedule a job that triggers it."
        )
    try:
        return Cron(str(cron)).expression
    except ValueError as error:
        raise ConfigurationError(f"With cron={cron!r}, {error}.") from None


def _input_shape(input_type: Any) -> Shape:
    shape = shape_of_type(input_type, is_input=True)
    if not shape.is_object_or_any:
        raise ConfigurationError(f"Its input is {shape}. Make it a dataclass or the like.")
    return shape
