"""The object that an app builds: it collects jobs and hooks, then runs them."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from milvaion_worker.client.backend import Tracer
from milvaion_worker.client.job_clients import JobClients
from milvaion_worker.errors import ConfigurationError
from milvaion_worker.events import Event
from milvaion_worker.jobs.registration.annotations import function_behind
from milvaion_worker.jobs.registration.app import App, Hook, Listener, resolve_job
from milvaion_worker.jobs.registration.definition import JobDefinition
from milvaion_worker.jobs.registration.origin import Origin
from milvaion_worker.jobs.registration.registry import Handler, Jobs, Registration, Registry
from milvaion_worker.jobs.registration.selection import check_selection
from milvaion_worker.jobs.registration.signature import (
    Overrides,
    check_overrides,
    check_parameters,
    name_of,
)
from milvaion_worker.options import WorkerOptions
from milvaion_worker.options.worker import require_transport

if TYPE_CHECKING:
    from milvaion_worker.jobs.workflows.graph import Graph


class Worker(Registry):
    """Runs named jobs for Milvaion. Creating one connects to nothing and starts nothing."""

    def __init__(self, options: WorkerOptions) -> None:
        if not isinstance(options, WorkerOptions):
            raise ConfigurationError(
                'Worker takes its options: Worker(WorkerOptions.from_env(worker_id="my-worker")).'
            )
        super().__init__()
        self.options = options
        self._hooks: list[Hook] = []
        self._listeners: list[Listener] = []
        self._tracer: Tracer | None = None
        self._origin = Origin(self)

    def include(self, *jobs: Jobs) -> None:
        """Register all that each `Jobs` has, also what is added to it later."""
        for each in jobs:
            if not isinstance(each, Jobs):
                raise ConfigurationError(
                    f"include takes Jobs objects, not a {type(each).__name__}. If `jobs = Jobs()` "
                    "is in orders/jobs.py, write `from orders.jobs import jobs`."
                )
            each._include_in(self)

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

        require_transport(self.options)
        launch(lambda: warmed_app(self))

    def _check(self, new: Registration) -> None:
        super()._check(new)
        if isinstance(new, JobDefinition):
            try:
                resolve_job(new, self.options, {})
                _check_isolation(new, self.options)
            except ConfigurationError as error:
                raise ConfigurationError(f"Cannot register {new.name!r}: {error}") from None

    def _add(self, new: Registration) -> None:
        super()._add(new)
        if isinstance(new, JobDefinition):
            self._origin.add_job(new.name)
        elif callable(new):
            self._origin.add_function(f"the warm-up {name_of(new)}")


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
        for limit in definition.limits:
            limit.check_key()
    return App(
        options=options,
        jobs=jobs,
        hooks=tuple(worker._hooks),
        listeners=tuple(worker._listeners),
        schedules=[
            s.fitted_to(worker._definitions, options.worker_id) for s in worker._schedules.values()
        ],
        workflows=_graphs_of(worker, options.worker_id) if worker._workflows else [],
        origin=worker._origin,
        overrides=overrides or {},
        clients=JobClients(
            options=options, jobs=tuple(worker._definitions.values()), tracer=worker._tracer
        ),
    )


def run_warm_ups(worker: Worker) -> None:
    while worker._warm_ups:
        worker._warm_ups[0]()
        # Removed only after the call, so that a failed warm-up is tried again.
        del worker._warm_ups[0]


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
            "The worker has no jobs. Register one with @worker.job, or call worker.include(jobs)."
        )
    return app_of(worker, overrides, **changes)


def _graphs_of(worker: Worker, worker_id: str) -> list["Graph"]:
    from milvaion_worker.jobs.workflows.resolving import resolve_workflow

    return [resolve_workflow(w, worker._definitions, worker_id) for w in worker._workflows.values()]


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
