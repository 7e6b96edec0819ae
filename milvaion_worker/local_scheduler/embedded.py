"""Stands in for Milvaion and its broker: it hands runs to one worker at a time, and keeps them."""

import queue
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

from milvaion_worker.client.rest.definitions import Definitions
from milvaion_worker.local_scheduler.messages import (
    Cancel,
    Command,
    Deliver,
    JobSkipped,
    Registration,
    job_body,
)
from milvaion_worker.local_scheduler.records import Definition, Occurrence
from milvaion_worker.local_scheduler.run_store import Retention, RunStore
from milvaion_worker.local_scheduler.workflows.catalogue import Catalogue
from milvaion_worker.local_scheduler.workflows.engine import Engine
from milvaion_worker.protocol.outcomes import Status
from milvaion_worker.protocol.outgoing import Outgoing
from milvaion_worker.protocol.payload import read_options
from milvaion_worker.runtime.idempotency.record import key_call
from milvaion_worker.runtime.records.client import Call, Reply
from milvaion_worker.runtime.records.memory import MemoryRecords
from milvaion_worker.transports.memory import Queued

_LONGEST_WAIT = 3600


class EmbeddedScheduler:
    """Any thread may call it. It has no thread of its own, and does no I/O.

    A run stays unfinished until a worker acknowledges it, so the next worker gets what one left.
    """

    def __init__(
        self, retention: Retention | None = None, *, why_nothing_runs: str | None = None
    ) -> None:
        self.lock = threading.Condition()
        """Reentrant. Hold it to read the store."""
        self.engine = Engine(self)
        self.store = RunStore(retention or Retention(), self.engine.on_end)
        self.workflows = Catalogue(self.store)
        self.registration: Registration | None = None
        """`None` between two workers. The next may have any job, so no dispatch is refused."""
        self.on_dispatch: Callable[[Occurrence], object] = lambda _run: None
        self._why_nothing_runs = why_nothing_runs
        self._commands: queue.SimpleQueue[Command | None] = queue.SimpleQueue()
        self._records = MemoryRecords()
        """What Redis would hold. It is here so that it outlasts a reload of the worker."""
        self._cancels_all = False
        self._is_closed = False
        self._failure: BaseException | None = None

    # What clients call.

    def check_job(self, worker_id: str, job_name: str) -> None:
        if registration := self.registration:
            registration.check(worker_id, job_name)

    def dispatch(
        self, definition: Definition, job_data: str | None, dispatched_by: str | None = None
    ) -> Occurrence:
        with self.lock:
            self.raise_if_closed("The scheduler has stopped.")
            if not definition.id:
                self.store.define(definition)
            run = self.store.add(definition, job_data)
            run.dispatched_by = dispatched_by
            self.send(run)
            return run

    def send(self, run: Occurrence) -> None:
        """Hold the lock."""
        self.on_dispatch(run)
        if self._cancels_all:
            self.cancel(run)
        else:
            self._offer(run)

    def show(self, event: JobSkipped) -> None:
        self._commands.put(event)

    def cancel(self, run: Occurrence) -> None:
        with self.lock:
            if run.id not in self.store.unfinished:
                return
            run.is_cancel_requested = True
            if run.is_delivered:
                self._commands.put(Cancel(run.id))
            else:
                self.on_cancelled(run.id)

    def cancel_all(self) -> None:
        """Also whatever is dispatched from now on."""
        with self.lock:
            self._cancels_all = True
            self.engine.cancel_all()
            for run in list(self.store.unfinished.values()):
                self.cancel(run)

    def wait_until_idle(self, timeout: float | None = None) -> list[Occurrence]:
        """Returns the runs that are unfinished at the deadline, or when the scheduler closes."""
        with self.lock:
            self.lock.wait_for(lambda: self._is_closed or not self.store.unfinished, timeout)
            return list(self.store.unfinished.values())

    def raise_if_closed(self, problem: str) -> None:
        if self._is_closed:
            raise RuntimeError(problem) from self._failure

    def close(self, failure: BaseException | None = None) -> None:
        """No worker will come. What has ended can still be read."""
        with self.lock:
            self._is_closed, self._failure = True, failure
            self.lock.notify_all()

    # What the worker calls.

    def attach(self, registration: Registration) -> None:
        with self.lock:
            self.registration, self._commands = registration, queue.SimpleQueue()
            self.workflows.register(registration)
            for run in list(self.store.unfinished.values()):
                self._offer(run)

    def expect_next_worker(self) -> None:
        """New runs wait for the next worker. The present one still hears of cancels."""
        with self.lock:
            self.registration = None

    def detach(self, returned: Iterable[Queued] = ()) -> None:
        """`returned` holds the messages that the worker has not settled."""
        with self.lock:
            self._commands.put(None)
            self.registration = None
            for queued in returned:
                if run := self.store.unfinished.get(str(queued.headers["OccurrenceId"])):
                    run.returned = queued
            for run in list(self.store.unfinished.values()):
                run.is_delivered = False
                self.on_ack(run.id)
                if run.is_cancel_requested:
                    self.on_cancelled(run.id)

    def next_command(self) -> Command | None:
        """Waits for one. `None` once the worker is detached.

        The wait also serves as the timer of workflows. A new run has a command, which ends it.
        """
        commands = self._commands
        while True:
            with self.lock:
                left = min(self.engine.enforce_timeouts(), _LONGEST_WAIT)
            with suppress(queue.Empty):
                return commands.get(timeout=left)

    def fire_workflow(self, name: str) -> None:
        with self.lock:
            if workflow := self.workflows.named(name):
                self.engine.start(workflow, {}, "Cron schedule", None)

    def fire(self, schedule: Definition) -> bool:
        """`False` while the schedule's previous run has not ended."""
        with self.lock:
            earlier = self.store.occurrences_of[self.store.define(schedule).id]
            if next(reversed(earlier), None) in self.store.unfinished:
                return False
            self.dispatch(schedule, schedule.job_data)
            return True

    def apply_to_records(self, calls: list[Call]) -> list[Reply]:
        with self.lock:
            now = round(1000 * time.time())
            return [self._records.apply(call, now) for call in calls]

    def on_message(self, message: Outgoing) -> None:
        with self.lock:
            self.store.on_message(message)

    def on_ack(self, occurrence_id: str) -> None:
        with self.lock:
            if (run := self.store.unfinished.get(occurrence_id)) and run.final_report:
                self.store.end_as_reported(run, run.final_report)
                self.lock.notify_all()

    def on_cancelled(self, occurrence_id: str) -> None:
        """For a run that no attempt is left to report."""
        with self.lock:
            if run := self.store.unfinished.get(occurrence_id):
                if key := read_options(run.job_data).idempotency_key:
                    self.apply_to_records([key_call(run.job_name, key, "release", run.id)])
                self.store.end(run, Status.CANCELLED)
                self.lock.notify_all()

    def _offer(self, run: Occurrence) -> None:
        if not (worker := self.registration) or run.id not in self.store.unfinished:
            return
        why = self._why_nothing_runs
        if worker.is_recipient(run.worker_id, run.job_name):
            run.job_name = worker.job_names.get(run.job_name.lower(), run.job_name)
        else:
            why = why or _why_not_here(run, worker)
        if why:
            self.show(
                JobSkipped(job_name=run.job_name, occurrence_id=run.id, retry_count=0, error=why)
            )
            self.store.end(run, Status.SKIPPED, why)
        else:
            run.is_delivered = True
            self._commands.put(Deliver(run.id, run.returned or _first_message(run), run.due_at))


def _why_not_here(run: Occurrence, worker: Registration) -> str:
    why = (
        f"{run.job_name} is for the worker {run.worker_id!r}, and only the jobs of "
        f"{worker.worker_id!r} run here. It was not sent anywhere."
    )
    if run.step_name:
        why += " That fails its workflow. To stand in for it, register a handler for its JobRef."
    return why


def _first_message(run: Occurrence) -> Queued:
    step_of = run.step_name and Definitions(run.worker_id).prefix("dispatch") + run.job_name
    body = job_body(run.job_name, run.job_data, step_of=step_of).encode()
    return Queued(body, {"OccurrenceId": run.id}, is_redelivered=run.status is Status.RUNNING)
