"""A whole worker in a background thread, fed by the embedded scheduler."""

import asyncio
import dataclasses
import threading
import time
from collections.abc import Callable, Coroutine, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

from milvaion_worker.execution.isolations import MakeExecutor, prepared_executor
from milvaion_worker.jobs.registration.app import App
from milvaion_worker.jobs.running.current import as_local_clients
from milvaion_worker.local_scheduler.cron_trigger import fire_schedule, fire_workflow
from milvaion_worker.local_scheduler.embedded import EmbeddedScheduler
from milvaion_worker.local_scheduler.link import SCHEDULER_GONE, Link, with_local_clients
from milvaion_worker.local_scheduler.messages import Cancel, Deliver, JobSkipped, Registration
from milvaion_worker.protocol.incoming import JobMessage
from milvaion_worker.protocol.outgoing import Outgoing
from milvaion_worker.runtime.assembly import assemble
from milvaion_worker.runtime.lifecycle.event_loop import run_on_new_loop
from milvaion_worker.runtime.records.client import Call, Reply
from milvaion_worker.runtime.supervisor import Supervisor
from milvaion_worker.transports.interface import Logger
from milvaion_worker.transports.memory import MemoryTransport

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
"""The options that keep an embedded worker on its machine, and running until it is closed."""


class EmbeddedWorker:
    """Creating one forks the template before it starts any thread, and waits until jobs can run."""

    _loop: asyncio.AbstractEventLoop
    _supervisor: Supervisor
    _transport: MemoryTransport

    def __init__(
        self,
        app: App,
        link: Link,
        *,
        skip_waits: bool,
        on_skipped: Callable[[JobSkipped], object] = lambda _event: None,
    ) -> None:
        app = with_local_clients(app, link)
        self._declared = app
        # The supervisor would try to sync these to Milvaion.
        self._app = dataclasses.replace(app, schedules=(), workflows=())
        self._schedule_tasks: list[asyncio.Task[None]] = []
        self._link = link
        self._on_skipped = on_skipped
        self.stopped: Future[None] = Future()
        """Holds the error, if the worker could not go on."""
        self._skip_waits = skip_waits
        self._delayed: dict[str, asyncio.TimerHandle] = {}
        self._is_assembled = threading.Event()
        self._exits = ExitStack()
        self._has_started_or_stopped = threading.Event()
        make_executor = self._exits.enter_context(prepared_executor(app))
        self._exits.enter_context(as_local_clients(app.clients))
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
        app, link = self._declared, self._link
        for schedule in app.schedules:
            self._on_loop(self._keep_firing, fire_schedule, schedule, app.options.worker_id, link)
        for graph in (graph for graph in app.workflows if graph.cron):
            self._on_loop(self._keep_firing, fire_workflow, graph.name, graph.cron, link)

    def on_signal(self) -> None:
        """The first signal lets running jobs finish, and the second stops them."""
        self._on_loop(self._supervisor.on_signal, "a signal")

    def close(self) -> None:
        """Interrupt what is running. Raises what stopped the worker, if that was an error."""
        with self._exits:
            self._stop_now("the scheduler was closed")
            self._thread.join()
            self.stopped.result()

    def on_message(self, message: Outgoing) -> None:
        self._notify_scheduler(EmbeddedScheduler.on_message, message)

    def on_ack(self, message: JobMessage) -> None:
        self._notify_scheduler(EmbeddedScheduler.on_ack, message.occurrence_id)

    def _run(self, make_executor: MakeExecutor) -> None:
        try:
            run_on_new_loop(self._supervise(make_executor))
        except BaseException as error:
            self.stopped.set_exception(error)
        else:
            self.stopped.set_result(None)
        self._is_assembled.set()
        self._has_started_or_stopped.set()

    async def _supervise(self, make_executor: MakeExecutor) -> None:
        def make_transport(_app: App, logger: Logger) -> MemoryTransport:
            self._transport = MemoryTransport(self, logger, skip_waits=self._skip_waits)
            return self._transport

        self._loop = asyncio.get_running_loop()
        with assemble(self._app, make_executor, make_transport) as self._supervisor:
            self._supervisor.keep_records_with(self._apply_to_records)
            self._is_assembled.set()
            starting = asyncio.create_task(self._supervisor.has_started.wait())
            starting.add_done_callback(self._on_started)
            with self._attached():
                await self._supervisor.run()

    @contextmanager
    def _attached(self) -> Iterator[None]:
        self._notify_scheduler(EmbeddedScheduler.attach, Registration.of(self._declared))
        reader = threading.Thread(target=self._read_commands, name="milvaion-feed", daemon=True)
        reader.start()
        try:
            yield
        finally:
            self._notify_scheduler(EmbeddedScheduler.detach, list(self._transport.queue))
            reader.join()

    def _read_commands(self) -> None:
        with suppress(*SCHEDULER_GONE):
            while command := self._link.call(EmbeddedScheduler.next_command):
                match command:
                    case Deliver():
                        self._on_loop(self._deliver_when_due, command)
                    case Cancel(occurrence_id):
                        self._on_loop(self._cancel, occurrence_id)
                    case JobSkipped():
                        self._supervisor.listeners.call_in_turn(partial(self._on_skipped, command))
        self._stop_now("the scheduler has gone")

    def _notify_scheduler(self, method: Callable[..., object], *arguments: object) -> None:
        with suppress(*SCHEDULER_GONE):
            self._link.call(method, *arguments)

    def _apply_to_records(self, calls: list[Call]) -> Sequence[Reply | None]:
        with suppress(*SCHEDULER_GONE):
            return self._link.call(EmbeddedScheduler.apply_to_records, calls)
        return [None] * len(calls)

    def _stop_now(self, reason: str) -> None:
        self._on_loop(lambda: self._supervisor.stop(reason, hurry=True))

    def _on_started(self, starting: asyncio.Task[Any]) -> None:
        if not starting.cancelled():
            self._has_started_or_stopped.set()

    def _on_loop(self, function: Callable[..., object], *arguments: object) -> None:
        with suppress(RuntimeError):  # The worker has stopped.
            self._loop.call_soon_threadsafe(function, *arguments)

    def _keep_firing(self, fire: Callable[..., Coroutine[Any, Any, None]], *arguments: Any) -> None:
        self._schedule_tasks.append(self._loop.create_task(fire(*arguments)))

    def _deliver_when_due(self, command: Deliver) -> None:
        if not self._skip_waits and (delay := command.due_at - time.time()) > 0:
            timer = self._loop.call_later(delay, self._deliver, command)
            self._delayed[command.occurrence_id] = timer
        else:
            self._deliver(command)

    def _deliver(self, command: Deliver) -> None:
        self._delayed.pop(command.occurrence_id, None)
        self._transport.enqueue(command.queued)

    def _cancel(self, occurrence_id: str) -> None:
        if timer := self._delayed.pop(occurrence_id, None):
            timer.cancel()
            self._notify_scheduler(EmbeddedScheduler.on_cancelled, occurrence_id)
        else:
            self._supervisor.attempts.cancel(occurrence_id)
