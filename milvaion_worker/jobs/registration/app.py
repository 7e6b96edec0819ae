"""A `Worker`'s jobs, hooks and schedules, resolved against its options and frozen for one run."""

import copy
import functools
import heapq
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeVar

from milvaion_worker.events import Event, NoteLeft
from milvaion_worker.jobs.registration.definition import JobDefinition
from milvaion_worker.jobs.registration.limits import JobLimit
from milvaion_worker.jobs.registration.origin import Origin
from milvaion_worker.jobs.registration.signature import (
    Dependency,
    Overrides,
    needs_event_loop,
    overridden,
)
from milvaion_worker.jobs.running.context import JobContext
from milvaion_worker.options import JobOptions, WorkerOptions, kinds, seconds
from milvaion_worker.protocol import names
from milvaion_worker.protocol.limits import INT32_MAX
from milvaion_worker.protocol.policy import RetryPolicy

if TYPE_CHECKING:
    from milvaion_worker.client.job_clients import JobClients
    from milvaion_worker.jobs.registration.schedule import Schedule
    from milvaion_worker.jobs.workflows.graph import Graph

T = TypeVar("T")

Hook = Callable[[JobContext], Any]
Listener = tuple[type[Event | NoteLeft], Callable[[Any], object]]


@dataclass(frozen=True, eq=False, kw_only=True)
class Job:
    name: str
    definition: JobDefinition
    dependencies: Mapping[str, Dependency]
    needs_event_loop: bool
    policy: RetryPolicy
    timeout: float
    """0 means none."""
    max_parallel: int
    concurrency: int
    """How many of its jobs share a process, and so a slot."""
    limits: tuple[JobLimit, ...]
    """The concurrency limit comes before the rate limit."""
    isolation: str
    jobs_per_process: int
    memory_limit_mb: int | None
    rank: int | None
    """Lower goes first when slots are scarce. `None` if this instance does not take the job."""
    routing_pattern: str
    consumer_id: str


@dataclass(frozen=True, kw_only=True)
class App:
    options: WorkerOptions
    jobs: Mapping[str, Job]
    """By lower-cased name."""
    hooks: Sequence[Hook]
    listeners: Sequence[Listener]
    schedules: Sequence["Schedule"]
    workflows: Sequence["Graph"]
    origin: Origin
    overrides: Overrides
    clients: "JobClients"
    local_rpc: str | None = None
    """The address at which spawned jobs reach the embedded scheduler, if that runs them."""

    @property
    def isolations(self) -> set[str]:
        return {job.isolation for job in self.jobs.values()}

    @property
    def limits(self) -> list[JobLimit]:
        """Those of the jobs that this instance takes."""
        return [limit for job in self._taken_jobs for limit in job.limits]

    @property
    def capacity(self) -> int:
        """How many jobs fit in the slots, if those are given to the jobs that share them most."""
        slots, jobs_per_slot = self.options.max_parallel_jobs, []
        for job in self._taken_jobs:
            if job.concurrency > 1:
                full, rest = divmod(job.max_parallel, job.concurrency)
                jobs_per_slot += [job.concurrency] * full + [rest or 1]
        return slots + sum(jobs - 1 for jobs in heapq.nlargest(slots, jobs_per_slot))

    def most_parallel(self, *isolations: str) -> int:
        """How many slots the jobs of these isolations can take at once."""
        limits = (job.max_parallel for job in self._taken_jobs if job.isolation in isolations)
        return min(self.options.max_parallel_jobs, sum(limits))

    def find(self, name: str) -> Job | None:
        return self.jobs.get(name.lower())

    def __getitem__(self, name: str) -> Job:
        return self.jobs[name.lower()]

    def with_options(self, **changes: Any) -> "App":
        options = replace(self.options, **changes)
        jobs = {
            key: resolve_job(job.definition, options, self.overrides)
            for key, job in self.jobs.items()
        }
        return replace(self, options=options, jobs=jobs)

    def in_threads(self, **job_options: Any) -> "App":
        """Run every job in a thread, even one that has an isolation of its own."""
        jobs = {}
        for key, job in self.jobs.items():
            definition = copy.copy(job.definition)
            definition.options = replace(definition.options, isolation=None, **job_options)
            jobs[key] = replace(job, definition=definition)
        return replace(self, jobs=jobs).with_options(isolation="thread")

    @property
    def _taken_jobs(self) -> list[Job]:
        return [job for job in self.jobs.values() if job.rank is not None]


def resolve_job(definition: JobDefinition, worker: WorkerOptions, overrides: Overrides) -> Job:
    own = definition.options
    dependencies = overridden(definition.shape.dependencies, overrides)
    isolation = own.isolation or worker.isolation
    concurrency = 1 if isolation == "thread" else own.concurrency_per_process or 1
    # The worker's number is meant for jobs that come one after the other.
    usual_reuse = worker.jobs_per_process if concurrency == 1 else 0
    return Job(
        name=definition.name,
        definition=definition,
        dependencies=dependencies,
        needs_event_loop=needs_event_loop(definition.handler, dependencies),
        policy=_retry_policy(definition.name, own, worker),
        timeout=seconds(_or_default(own.execution_timeout, worker.execution_timeout)),
        max_parallel=min(
            own.max_parallel_jobs or INT32_MAX, worker.max_parallel_jobs * concurrency
        ),
        concurrency=concurrency,
        limits=definition.limits,
        isolation=isolation,
        jobs_per_process=_or_default(own.jobs_per_process, usual_reuse),
        memory_limit_mb=own.memory_limit_mb,
        rank=_rank(definition.name, worker.jobs or "*"),
        routing_pattern=definition.routing_pattern(worker.worker_id),
        consumer_id=own.consumer_id or names.consumer_id(definition.name),
    )


def _rank(name: str, chosen: Sequence[str]) -> int | None:
    order = [entry.lower() for entry in chosen]
    return next((order.index(entry) for entry in (name.lower(), "*") if entry in order), None)


def _retry_policy(name: str, own: JobOptions, worker: WorkerOptions) -> RetryPolicy:
    standard = RetryPolicy()
    backoff = own.backoff
    if backoff is None and own.base_retry_delay is None:
        backoff = worker.default_backoff
    base_delay = seconds(_or_default(own.base_retry_delay, standard.base_delay))
    return RetryPolicy(
        max_retries=int(min(_or_default(own.max_retries, worker.default_max_retries), INT32_MAX)),
        base_delay=base_delay,
        backoff=None
        if backoff is None
        else functools.partial(_delay_from, backoff, name, base_delay, worker.logger),
        jitter=_or_default(own.retry_jitter, worker.default_retry_jitter),
        max_delay=seconds(_or_default(own.max_retry_delay, standard.max_delay)),
        retry_on_timeout=bool(own.retry_on_timeout),
    )


def _delay_from(
    backoff: kinds.Backoff, name: str, fallback: float, logger: logging.Logger, retry_number: int
) -> float:
    """Call the app's backoff function. It runs in the worker, so its errors must not escape."""
    try:
        delay = seconds(backoff(retry_number) if callable(backoff) else backoff)
        if not delay >= 0:
            raise ValueError(f"it returned {delay!r}")
    except OverflowError:
        return float("inf")
    except (Exception, SystemExit) as error:
        logger.warning("The backoff of %s failed (%r), so it waits %g s", name, error, fallback)
        return fallback
    return delay


def _or_default(own: T | None, default: T) -> T:
    return default if own is None else own
