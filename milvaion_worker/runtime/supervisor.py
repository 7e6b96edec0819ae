"""The life of an instance: connect, take jobs, drain, say goodbye."""

import asyncio
import secrets
from collections.abc import Awaitable, Coroutine
from contextlib import suppress
from typing import Any

from milvaion_worker import events
from milvaion_worker.execution.interface import Executor
from milvaion_worker.jobs.app import App
from milvaion_worker.options import seconds
from milvaion_worker.protocol.outgoing import Instance
from milvaion_worker.runtime.attempt import Workshop
from milvaion_worker.runtime.attempts import Attempts
from milvaion_worker.runtime.claims import Claims
from milvaion_worker.runtime.log_shipper import LogShipper
from milvaion_worker.runtime.observers import Listeners
from milvaion_worker.runtime.presence import Presence
from milvaion_worker.runtime.slots import Slots
from milvaion_worker.transports.interface import Console, Transport
from milvaion_worker.transports.reachability import Reachability

_TIME_TO_STOP_RECEIVING = 2.0
_TIME_TO_FLUSH = 3.0
_TIME_TO_CLOSE = 5.0


class Supervisor:
    def __init__(
        self,
        app: App,
        transport: Transport,
        executor: Executor,
        console: Console,
        listeners: Listeners,
    ) -> None:
        self._options = options = app.options
        self._instance = Instance(options.worker_id, f"{options.worker_id}-{secrets.token_hex(4)}")
        self._transport = transport
        self._console = console
        self._listeners = listeners
        self._presence = Presence(app, self._instance, transport)
        self._slots = Slots(options.max_parallel_jobs, self._presence.count_jobs)
        self._shop = Workshop(
            app=app,
            instance=self._instance,
            transport=transport,
            executor=executor,
            slots=self._slots,
            claims=Claims(),
            shipper=LogShipper(self._instance, transport),
            console=console,
            listeners=listeners,
        )
        self.attempts = Attempts(self._shop, self._on_task_done)
        self.has_started = asyncio.Event()
        self._services: list[asyncio.Task[None]] = []
        self._reachabilities: list[Reachability] = []
        self._stopping = asyncio.Event()
        self._hurrying = asyncio.Event()
        self._stop_reason = ""
        self._failure: BaseException | None = None

    async def run(self) -> None:
        self._serve(self._shop.executor.serve())
        try:
            await _until(self._stopping, self._connect())
            if not self._stopping.is_set():
                await self._work()
        finally:
            await self._close()
        if self._failure:
            raise self._failure

    def stop(self, reason: str, *, hurry: bool = False) -> None:
        """Take no more jobs. With `hurry`, do not wait for those that are running."""
        self._stop_reason = self._stop_reason or reason
        self._slots.close()
        self._stopping.set()
        if hurry:
            self._hurrying.set()

    def on_signal(self, name: str) -> None:
        self.stop(name, hurry=self._shop.is_signalled)
        self._shop.is_signalled = True

    async def _connect(self) -> None:
        broker = self._transport.reachability
        broker.watchers.append(lambda _: self._presence.register_again())
        self._watch(broker)
        self._serve(self._transport.serve())
        redis = self._listen_for_cancellations()
        timeout = seconds(self._options.startup_timeout)
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await broker.came_up.wait()
                if redis:  # Jobs run without it, but none should miss a cancel needlessly.
                    await redis.was_tried.wait()
        if not broker.came_up.is_set():
            failed = [service for service in self._reachabilities if not service.is_up]
            causes = "; ".join(f"{s.service} at {s.address}: {s.problem}" for s in failed)
            raise ConnectionError(f"Could not connect within {timeout:g} s. {causes}.")

    def _listen_for_cancellations(self) -> Reachability | None:
        if not (url := self._options.redis_url):
            return None
        from milvaion_worker.runtime.cancellation import CancellationListener

        listener = CancellationListener(url, self._options.redis_key_prefix, self.attempts.cancel)
        self._watch(listener.reachability)
        self._serve(listener.serve())
        return listener.reachability

    async def _work(self) -> None:
        heartbeats = self._serve(self._presence.serve())
        self._transport.start_receiving(self.attempts.receive)
        for reachability in self._reachabilities:
            reachability.refusal_is_fatal = False
        self._announce_start()
        await self._stopping.wait()
        await self._drain()
        heartbeats.cancel()
        await _within(_TIME_TO_FLUSH, self._flush())

    def _announce_start(self) -> None:
        worker_id, instance_id = self._instance.worker_id, self._instance.instance_id
        self._console.info(
            "%s is ready on %s, with %d slots for: %s",
            instance_id,
            self._transport.reachability.service,
            self._options.max_parallel_jobs,
            ", ".join(job.name for job in self._shop.app.jobs.values()),
        )
        self._listeners.emit(events.WorkerStarted, worker_id=worker_id, instance_id=instance_id)
        self.has_started.set()

    async def _drain(self) -> None:
        timeout = seconds(self._options.shutdown_timeout)
        hurry = asyncio.get_running_loop().call_later(timeout, self._hurrying.set)
        self._console.info(
            "Stopping (%s). %d running job(s) get up to %g s to finish",
            self._stop_reason,
            self._slots.running,
            0 if self._hurrying.is_set() else timeout,
        )
        self._listeners.emit(events.WorkerStopping, reason=self._stop_reason)
        await _within(_TIME_TO_STOP_RECEIVING, self._transport.stop_receiving())
        self.attempts.withdraw_all()
        await _until(self._hurrying, self.attempts.wait_until_none())
        hurry.cancel()
        self.attempts.interrupt_all()
        await self._slots.none_running.wait()  # The executor bounds this.

    async def _flush(self) -> None:
        await self.attempts.wait_until_none()
        if logs_sent := self._shop.shipper.flush():
            await logs_sent
        await self._presence.say_goodbye()

    async def _close(self) -> None:
        if unsettled := len(self.attempts.tasks):
            self._console.warning("%d job(s) could not be reported and will run again", unsettled)
        for task in self.attempts.tasks:
            task.cancel()
        await _within(_TIME_TO_CLOSE, self._transport.close())
        await self._shop.executor.close()
        for task in self._services:
            task.cancel()
        await asyncio.wait(self._services, timeout=_TIME_TO_CLOSE)
        if self.has_started.is_set():
            self._console.info("%s has stopped", self._instance.instance_id)

    def _serve(self, service: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(service)
        task.add_done_callback(self._on_task_done)
        self._services.append(task)
        return task

    def _on_task_done(self, task: asyncio.Task[None]) -> None:
        """A worker that has lost a part of itself must stop, rather than stay up and be deaf."""
        if not task.cancelled() and (error := task.exception()):
            self._failure = self._failure or error
            self.stop("an error that it cannot recover from", hurry=True)

    def _watch(self, reachability: Reachability) -> None:
        self._reachabilities.append(reachability)
        reachability.watchers.append(self._on_reachability)

    def _on_reachability(self, state: Reachability) -> None:
        where = f"{state.service} at {state.address}"
        if state.is_up and state.was_tried.is_set():
            self._console.info("Connected to %s", where)
        elif not state.is_up:
            meanwhile = " Until then, jobs cannot be cancelled." if state.service == "Redis" else ""
            self._console.warning(
                "No connection to %s: %s. Trying again.%s", where, state.problem, meanwhile
            )
        if state.came_up.is_set() and state.is_up:
            self._listeners.emit(events.ConnectionRestored, service=state.service)
        elif state.came_up.is_set():
            self._listeners.emit(events.ConnectionLost, service=state.service, reason=state.problem)


async def _within(timeout: float, work: Awaitable[object]) -> None:
    with suppress(TimeoutError):
        await asyncio.wait_for(work, timeout)


async def _until(event: asyncio.Event, work: Coroutine[Any, Any, None]) -> None:
    """Do the work, unless the event comes first."""
    working, waiting = asyncio.create_task(work), asyncio.create_task(event.wait())
    await asyncio.wait((working, waiting), return_when=asyncio.FIRST_COMPLETED)
    waiting.cancel()
    if not working.cancel():
        working.result()
