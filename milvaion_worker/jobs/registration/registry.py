"""Collects jobs, schedules, workflows and warm-ups, for a `Worker` or a module that has none."""

import inspect
from collections.abc import Callable
from datetime import timedelta, tzinfo
from typing import TYPE_CHECKING, Any, TypeAlias, TypedDict, TypeVar, Unpack, overload
from weakref import WeakSet

from milvaion_worker.errors import ConfigurationError
from milvaion_worker.jobs.data.dispatch_data import dispatch_data
from milvaion_worker.jobs.registration.call_site import calling_place
from milvaion_worker.jobs.registration.definition import JobDefinition
from milvaion_worker.jobs.registration.job_ref import (
    AnyJob,
    Data,
    JobData,
    JobRef,
    JobWithData,
    JobWithoutData,
)
from milvaion_worker.jobs.registration.limits import refuse_contradictions
from milvaion_worker.jobs.registration.signature import check_parameters, name_of
from milvaion_worker.jobs.registration.target import target_of, title_of
from milvaion_worker.jobs.workflows.refusals import refusal
from milvaion_worker.jobs.workflows.workflow import Span, Workflow
from milvaion_worker.options import JobOptions, kinds
from milvaion_worker.options.fields import checked
from milvaion_worker.options.job import JobKeywords

if TYPE_CHECKING:
    from typing_extensions import TypeForm

    from milvaion_worker.jobs.registration.schedule import Schedule

Handler = TypeVar("Handler", bound=Callable[..., Any])
WarmUp: TypeAlias = Callable[[], object]
Registration: TypeAlias = "JobDefinition | Schedule | Workflow[Any] | WarmUp"


class ScheduleKeywords(TypedDict, total=False):
    cron: str | None
    every: timedelta | float | str | None
    timezone: str | tzinfo
    name: str | None
    allow_secret_references: bool


class Registry:
    """What `Jobs` and `Worker` have in common."""

    def __init__(self) -> None:
        self._definitions: dict[str, JobDefinition] = {}
        self._schedules: dict[str, Schedule] = {}
        self._workflows: dict[str, Workflow[Any]] = {}
        self._warm_ups: list[WarmUp] = []

    def job(
        self, name: str | JobRef, **options: Unpack[JobKeywords]
    ) -> Callable[[Handler], Handler]:
        """Register the decorated function as the job `name`, and return it unchanged."""
        if not isinstance(name, str | JobRef):
            raise ConfigurationError('A job needs its name: write @worker.job("SendEmailJob").')

        def register(handler: Handler) -> Handler:
            self.add_job(name, handler, **options)
            return handler

        return register

    def add_job(
        self, name: str | JobRef, handler: Callable[..., Any], **options: Unpack[JobKeywords]
    ) -> None:
        """Register `handler`, which takes `(ctx)` or `(ctx, data)`, as the job `name`."""
        if not isinstance(name, str | JobRef):
            raise ConfigurationError('The name comes first: add_job("SendEmailJob", handler).')
        try:
            JobOptions.refuse_unknown(options)
            definition = JobDefinition(name, handler, JobOptions(**options))
        except ConfigurationError as error:
            title = name.name if isinstance(name, JobRef) else name
            raise ConfigurationError(f"Cannot register {title!r}: {error}") from None
        self._add(definition)

    @overload
    def schedule(
        self, job: str, *, data: Any = None, **options: Unpack[ScheduleKeywords]
    ) -> None: ...
    @overload
    def schedule(
        self,
        job: JobWithData[Data, Any],
        *,
        data: JobData[Data],
        **options: Unpack[ScheduleKeywords],
    ) -> None: ...
    @overload
    def schedule(self, job: JobWithoutData, **options: Unpack[ScheduleKeywords]) -> None: ...
    def schedule(
        self,
        job: AnyJob,
        *,
        cron: str | None = None,
        every: timedelta | float | str | None = None,
        timezone: str | tzinfo = "UTC",
        data: Any = None,
        name: str | None = None,
        allow_secret_references: bool = False,
    ) -> None:
        """Have Milvaion run one of this worker's jobs again and again, with `data`.

        `job` is the job's name, its handler or a `JobRef`. Give either `cron`, an expression that
        follows the clock of `timezone`, or `every`, an interval such as `"10m"`. If a job has
        several schedules, `name` tells them apart. Data that holds `{{secret:name}}` is refused
        unless `allow_secret_references` is true, since Milvaion would put the secret there.
        """
        from milvaion_worker.jobs.registration.schedule import Schedule, read_timing

        try:
            target = target_of(job, self._definitions.values())
            timing, zone = read_timing(cron, every, timezone)
            raw_data = dispatch_data(data, allow_secret_references=allow_secret_references)
            target.check_data(raw_data)
            schedule = Schedule(
                job_name=target.name,
                name=checked("name", name, kinds.WORKER_ID.optional()),
                cron=timing,
                zone=zone,
                raw_data=raw_data,
                location=calling_place(),
                worker_id=target.worker_id,
            )
        except ConfigurationError as error:
            raise ConfigurationError(f"Cannot schedule {title_of(job)!r}: {error}") from None
        self._add(schedule)

    @overload
    def workflow(
        self, name: str, *, input: None = None, timeout: Span, cron: str | None = None
    ) -> Workflow[None]: ...
    @overload
    def workflow(self, name: str, *, input: "TypeForm[Data]", timeout: Span) -> Workflow[Data]: ...
    def workflow(
        self, name: str, *, input: Any = None, timeout: Span, cron: str | None = None
    ) -> Workflow[Any]:
        """Declare a workflow, whose steps are added with its `step` method.

        `input` is the type of what a run is triggered with. `timeout` limits the whole run, and is
        whole seconds, a `timedelta` or text such as `"30m"`. With `cron`, an expression in UTC,
        Milvaion starts the runs itself, and they get no input.
        """
        try:
            workflow: Workflow[Any] = Workflow(name, input, timeout, cron, self._definitions)
        except ConfigurationError as error:
            raise refusal(f"declare the workflow {name!r}", error) from None
        self._add(workflow)
        return workflow

    def warm_up(self, function: Handler) -> Handler:
        """Call the decorated function once before jobs are forked, and in each spawned process."""
        if inspect.iscoroutinefunction(function):
            raise ConfigurationError(
                f"The warm-up {name_of(function)} is async, and an event loop does not survive "
                "a fork. Make it a plain function, or use Depends(..., scope='process')."
            )
        check_parameters("warm-up", function)
        self._add(function)
        return function

    def _check(self, new: Registration) -> None:
        if isinstance(new, JobDefinition):
            if job := self._definitions.get(new.name.lower()):
                raise ConfigurationError(
                    f"Cannot register {new.name!r} at {new.location}: {job.name!r} is already "
                    f"registered at {job.location}, and job names ignore case. "
                    "Rename one of the two."
                )
            if new.limits:
                known = (limit for job in self._definitions.values() for limit in job.limits)
                refuse_contradictions(new.limits, known)
        elif isinstance(new, Workflow):
            if workflow := self._workflows.get(new.name.lower()):
                problem = f"The workflow at {workflow._location} has that name. Rename one."
                raise refusal(f"declare the workflow {new.name!r}", problem, new._location)
        elif not callable(new) and (schedule := self._schedules.get(new.title.lower())):
            raise ConfigurationError(
                f"Cannot schedule {new.job_name!r} at {new.location}: It has a schedule already, "
                f"at {schedule.location}. Give each one a name=."
            )

    def _add(self, new: Registration) -> None:
        self._check(new)
        if isinstance(new, JobDefinition):
            self._definitions[new.name.lower()] = new
        elif isinstance(new, Workflow):
            self._workflows[new.name.lower()] = new
        elif callable(new):
            self._warm_ups.append(new)
        else:
            self._schedules[new.title.lower()] = new


class Jobs(Registry):
    """A collection of jobs, schedules and workflows, which a `Worker` can include.

    It needs no worker and no broker, so a web app can import it in order to dispatch the jobs.
    """

    def __init__(self) -> None:
        super().__init__()
        self._workers: WeakSet[Registry] = WeakSet()

    def _add(self, new: Registration) -> None:
        """Workers get later registrations too, or a circular import would lose them silently."""
        for worker in self._workers:
            worker._check(new)
        super()._add(new)
        for worker in self._workers:
            worker._add(new)

    def _include_in(self, worker: Registry) -> None:
        if worker in self._workers:
            return
        registrations: list[Registration] = [*self._definitions.values(), *self._warm_ups]
        registrations += [*self._schedules.values(), *self._workflows.values()]
        for each in registrations:  # All first, so that a clash leaves the worker as it was.
            worker._check(each)
        for each in registrations:
            worker._add(each)
        self._workers.add(worker)
