"""The object that an app builds: it collects jobs and hooks, then runs them."""

import dataclasses
import inspect
from collections.abc import Callable
from datetime import timedelta, tzinfo
from typing import TYPE_CHECKING, Any, TypeVar, Unpack

from milvaion_worker.errors import ConfigurationError
from milvaion_worker.events import Event
from milvaion_worker.jobs.data.dispatch_data import dispatch_data
from milvaion_worker.jobs.registration.annotations import function_behind
from milvaion_worker.jobs.registration.app import App, Hook, Listener, resolve_job
from milvaion_worker.jobs.registration.definition import JobDefinition
from milvaion_worker.jobs.registration.origin import Origin
from milvaion_worker.jobs.registration.selection import check_selection
from milvaion_worker.jobs.registration.signature import (
    Overrides,
    check_overrides,
    check_parameters,
    name_of,
)
from milvaion_worker.options import JobOptions, WorkerOptions, kinds
from milvaion_worker.options.fields import checked
from milvaion_worker.options.job import JobKeywords

if TYPE_CHECKING:
    from milvaion_worker.jobs.registration.schedule import Schedule

Handler = TypeVar("Handler", bound=Callable[..., Any])


class Worker:
    """Runs named jobs for Milvaion. Creating one connects to nothing and starts nothing."""

    def __init__(self, options: WorkerOptions) -> None:
        if not isinstance(options, WorkerOptions):
            raise ConfigurationError(
                'Worker takes its options: Worker(WorkerOptions.from_env(worker_id="my-worker")).'
            )
        self.options = options
        self._definitions: dict[str, JobDefinition] = {}
        self._schedules: dict[str, Schedule] = {}
        self._hooks: list[Hook] = []
        self._listeners: list[Listener] = []
        self._pending_warm_ups: list[Callable[[], object]] = []
        self._origin = Origin(self)

    def job(self, name: str, **options: Unpack[JobKeywords]) -> Callable[[Handler], Handler]:
        """Register the decorated function as the job `name`, and return it unchanged."""
        if not isinstance(name, str):
            raise ConfigurationError('A job needs its name: write @worker.job("SendEmailJob").')

        def register(handler: Handler) -> Handler:
            self.add_job(name, handler, **options)
            return handler

        return register

    def add_job(
        self, name: str, handler: Callable[..., Any], **options: Unpack[JobKeywords]
    ) -> None:
        """Register `handler`, which takes `(ctx)` or `(ctx, data)`, as the job `name`."""
        if not isinstance(name, str):
            raise ConfigurationError('The name comes first: add_job("SendEmailJob", handler).')
        try:
            if existing := self._definitions.get(name.lower()):
                raise ConfigurationError(
                    f"{existing.name!r} is already registered at {existing.location}, "
                    "and job names ignore case. Rename one of the two."
                )
            JobOptions.refuse_unknown(options)
            definition = JobDefinition(name, handler, JobOptions(**options))
            resolve_job(definition, self.options, {})
            _check_isolation(definition, self.options)
        except ConfigurationError as error:
            raise ConfigurationError(f"Cannot register {name!r}: {error}") from None
        self._definitions[name.lower()] = definition
        self._origin.add_job(name)

    def schedule(
        self,
        job: str,
        *,
        cron: str | None = None,
        every: timedelta | float | str | None = None,
        timezone: str | tzinfo = "UTC",
        data: Any = None,
        name: str | None = None,
        allow_secret_references: bool = False,
    ) -> None:
        """Have Milvaion run a job by `cron` or `every`. `name` tells a job's schedules apart."""
        from milvaion_worker.jobs.registration.schedule import Schedule, read_timing

        try:
            timing, zone = read_timing(cron, every, timezone)
            schedule = Schedule(
                job_name=checked("The job's name", job, kinds.TEXT),
                name=checked("name", name, kinds.WORKER_ID.optional()),
                cron=timing,
                zone=zone,
                raw_data=dispatch_data(data, allow_secret_references=allow_secret_references),
            )
            if self._schedules.setdefault(schedule.title.lower(), schedule) is not schedule:
                raise ConfigurationError("It has a schedule already. Give each one a name=.")
        except ConfigurationError as error:
            raise ConfigurationError(f"Cannot schedule {job!r}: {error}") from None

    def warm_up(self, function: Handler) -> Handler:
        """Call the decorated function once before jobs are forked, and in each spawned process."""
        if inspect.iscoroutinefunction(function):
            raise ConfigurationError(
                f"The warm-up {name_of(function)} is async, and an event loop does not survive "
                "a fork. Make it a plain function, or use Depends(..., scope='process')."
            )
        check_parameters("warm-up", function)
        self._pending_warm_ups.append(function)
        self._origin.add_function(f"the warm-up {name_of(function)}")
        return function

    def around_job(self, hook: Handler) -> Handler:
        """Run the decorated generator around each handler, in the job's process."""
        if not inspect.isgeneratorfunction(function_behind(hook)):
            raise ConfigurationError(
                f"The hook {name_of(hook)} must be a plain `def` that takes ctx and yields once. "
                "For async set-up, use Depends."
            )
        check_parameters("hook", hook, "ctx")
        self._hooks.append(hook)
        self._origin.add_function(f"the hook {name_of(hook)}")
        return hook

    def on(self, event: type[Event]) -> Callable[[Handler], Handler]:
        """Call the decorated function with each such event, in a thread of the worker."""
        if not (isinstance(event, type) and issubclass(event, Event)):
            raise ConfigurationError(
                "Name a class from milvaion_worker.events: write @worker.on(JobFailed)."
            )

        def register(listener: Handler) -> Handler:
            check_parameters("listener", listener, "event")
            self._listeners.append((event, listener))
            return listener

        return register

    def run(self) -> None:
        """Take jobs until SIGTERM or SIGINT. Raises if the worker cannot start or go on."""
        from milvaion_worker.runtime.launch import launch

        launch(lambda: warmed_app(self))


def app_of(worker: Worker, overrides: Overrides | None = None, **changes: Any) -> App:
    """Freeze the worker's registrations for one run, with `changes` applied to its options."""
    options = dataclasses.replace(worker.options, **changes)
    jobs = {
        key: resolve_job(definition, options, overrides or {})
        for key, definition in worker._definitions.items()
    }
    check_overrides(overrides or {}, (d.shape.dependencies for d in worker._definitions.values()))
    check_selection(options, jobs.values())
    for definition in worker._definitions.values():
        _check_isolation(definition, worker.options)
    return App(
        options=options,
        jobs=jobs,
        hooks=tuple(worker._hooks),
        listeners=tuple(worker._listeners),
        schedules=[s.fitted_to(worker._definitions) for s in worker._schedules.values()],
        origin=worker._origin,
        overrides=overrides or {},
    )


def run_warm_ups(worker: Worker) -> None:
    while worker._pending_warm_ups:
        worker._pending_warm_ups[0]()
        # Removed only after the call, so that a failed warm-up is tried again.
        del worker._pending_warm_ups[0]


def has_use_for_warm_ups(worker: Worker) -> bool:
    """Spawned jobs inherit nothing, so what the worker loaded for them would only use memory."""
    return _isolations(worker) != {"spawn"}


def warmed_app(
    worker: Worker, overrides: Overrides | None = None, *, in_process: bool = False, **changes: Any
) -> App:
    """`in_process` says that the caller will run the jobs itself, whatever their isolation."""
    if "spawn" in _isolations(worker) and not worker._origin.stamps:
        from milvaion_worker.execution.spawn.code_stamps import new_stamps

        # Now, since the warm-ups may take long enough for a deploy to replace the files.
        worker._origin.stamps = new_stamps({})
    if in_process or has_use_for_warm_ups(worker):
        run_warm_ups(worker)
    if not worker._definitions:
        raise ConfigurationError(
            "The worker has no jobs. Register one with @worker.job, or import the module that does."
        )
    return app_of(worker, overrides, **changes)


def _isolations(worker: Worker) -> set[str]:
    usual = worker.options.isolation
    return {each.options.isolation or usual for each in worker._definitions.values()}


def _check_isolation(definition: JobDefinition, options: WorkerOptions) -> None:
    own = definition.options
    if own.memory_limit_mb and (own.isolation or options.isolation) == "thread":
        raise ConfigurationError(
            f"The memory_limit_mb of {definition.name} needs isolation='fork' or 'spawn', since "
            "a thread has no memory of its own and cannot be killed."
        )
