"""A whole worker in a background thread, fed from memory."""

import asyncio
import dataclasses
import json
import threading
import uuid
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Any

from milvaion_worker.errors import InvalidRequestError
from milvaion_worker.execution.isolations import MakeExecutor, prepared_executor
from milvaion_worker.jobs.registration.app import App, Job
from milvaion_worker.jobs.registration.selection import hint_of_jobs
from milvaion_worker.local_scheduler.cron_trigger import fire_schedule
from milvaion_worker.local_scheduler.run_store import Occurrence, RunStore
from milvaion_worker.protocol.outcomes import Status
from milvaion_worker.runtime.assembly import assemble
from milvaion_worker.runtime.lifecycle.event_loop import run_on_new_loop
from milvaion_worker.runtime.supervisor import Supervisor
from milvaion_worker.transports.interface import Logger
from milvaion_worker.transports.memory import MemoryTransport, Queued

if TYPE_CHECKING:
    from milvaion_worker.jobs.registration.schedule import Schedule

OFFLINE: dict[str, Any] = {
    "api_url": None,
    "redis_url": None,
    "coordination": False,
    "health_port": None,
    "jobs": None,
    "restart_file": None,
    "stop_above_memory_mb": None,
    "stop_after": None,
    "stop_after_jobs": None,
    "stop_when_empty": False,
}
"""The options that keep an embedded worker inside its process, and running until it is closed."""


def find_job(app: App, name: str) -> Job:
    if job := app.find(name):
        return job
    hint = hint_of_jobs(name, app.jobs.values())
    raise InvalidRequestError(f"The worker has no job {name!r}.{hint}")


def job_body(job: Job, raw_data: str | None) -> str:
    """The message that Milvaion would send."""
    fields = {
        "id": str(uuid.uuid5(uuid.NAMESPACE_OID, job.name)),
        "displayName": job.name,
        "jobNameInWorker": job.name,
        "jobData": raw_data,
    }
    return json.dumps(fields)


class EmbeddedScheduler:
    """Creating one forks the template before it starts any thread, and waits until jobs can run."""

    _loop: asyncio.AbstractEventLoop
    _supervisor: Supervisor
    _transport: MemoryTransport

    def __init__(self, app: App, *, skip_waits: bool) -> None:
        # With schedules, the supervisor would try to sync them to Milvaion.
        self.app = dataclasses.replace(app, schedules=())
        self._schedules = app.schedules
        self._schedule_tasks: list[asyncio.Task[None]] = []
        self.run_store = RunStore()
        self.stopped: Future[None] = Future()
        """Holds the error, if the worker could not go on."""
        self._skip_waits = skip_waits
        self._delayed: dict[str, asyncio.TimerHandle] = {}
        self._is_assembled = threading.Event()
        self._exits = ExitStack()
        self._has_started_or_stopped = threading.Event()
        make_executor = self._exits.enter_context(prepared_executor(app))
        self._thread = threading.Thread(
            target=self._run, args=(make_executor,), name="milvaion", daemon=True
        )
        self._thread.start()
        self._is_assembled.wait()
        with ExitStack() as unless_started:
            unless_started.callback(self.close)
            self._has_started_or_stopped.wait()
            if not self.stopped.done():
                unless_started.pop_all()

    def fire_schedules(self) -> None:
        for schedule in self._schedules:
            self._on_loop(self._keep_firing, schedule)

    def dispatch(self, name: str, raw_data: str | None, delay: float) -> Occurrence:
        job = find_job(self.app, name)
        occurrence = Occurrence(job.name, raw_data)
        queued = Queued(job_body(job, raw_data).encode(), {"OccurrenceId": occurrence.id})
        # Recorded before the check, so that a worker that stops right now still sets `ended`.
        self.run_store.occurrences[occurrence.id] = occurrence
        if self.stopped.done():
            del self.run_store.occurrences[occurrence.id]
            raise RuntimeError("The scheduler has stopped.") from self.stopped.exception()
        self._on_loop(self._enqueue, occurrence.id, queued, 0 if self._skip_waits else delay)
        return occurrence

    def cancel(self, occurrence: Occurrence) -> None:
        self._on_loop(self._cancel, occurrence)

    def on_signal(self) -> None:
        """The first signal lets running jobs finish, and the second stops them."""
        self._on_loop(self._supervisor.on_signal, "a signal")

    def close(self) -> None:
        """Interrupt what is running. Raises what stopped the worker, if that was an error."""
        with self._exits:
            self._on_loop(lambda: self._supervisor.stop("the scheduler was closed", hurry=True))
            self._thread.join()
            self.stopped.result()

    def _run(self, make_executor: MakeExecutor) -> None:
        try:
            run_on_new_loop(self._supervise(make_executor))
        except BaseException as error:
            self.stopped.set_exception(error)
        else:
            self.stopped.set_result(None)
        self._is_assembled.set()
        self._has_started_or_stopped.set()
        for occurrence in list(self.run_store.occurrences.values()):
            occurrence.ended.set()

    async def _supervise(self, make_executor: MakeExecutor) -> None:
        def make_transport(_app: App, logger: Logger) -> MemoryTransport:
            self._transport = MemoryTransport(self.run_store, logger, skip_waits=self._skip_waits)
            return self._transport

        self._loop = asyncio.get_running_loop()
        with assemble(self.app, make_executor, make_transport) as self._supervisor:
            self._is_assembled.set()
            starting = asyncio.create_task(self._supervisor.has_started.wait())
            starting.add_done_callback(self._on_started)
            await self._supervisor.run()

    def _on_started(self, starting: asyncio.Task[Any]) -> None:
        if not starting.cancelled():
            self._has_started_or_stopped.set()

    def _on_loop(self, function: Callable[..., object], *arguments: object) -> None:
        with suppress(RuntimeError):  # The worker has stopped.
            self._loop.call_soon_threadsafe(function, *arguments)

    def _keep_firing(self, schedule: "Schedule") -> None:
        self._schedule_tasks.append(self._loop.create_task(fire_schedule(schedule, self.dispatch)))

    def _enqueue(self, occurrence_id: str, queued: Queued, delay: float) -> None:
        if delay > 0:
            timer = self._loop.call_later(delay, self._enqueue, occurrence_id, queued, 0)
            self._delayed[occurrence_id] = timer
        else:
            self._delayed.pop(occurrence_id, None)
            self._transport.enqueue(queued)

    def _cancel(self, occurrence: Occurrence) -> None:
        if timer := self._delayed.pop(occurrence.id, None):
            timer.cancel()
            occurrence.status = Status.CANCELLED
            occurrence.ended.set()
        else:
            self._supervisor.attempts.cancel(occurrence.id)
