"""The life of an instance: connect, take jobs, drain, say goodbye."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from milvaion_worker import events
from milvaion_worker.execution.interface import Executor
from milvaion_worker.jobs.app import App
from milvaion_worker.options import seconds
from milvaion_worker.protocol.outgoing import Instance
from milvaion_worker.runtime.attempts import Attempts
from milvaion_worker.runtime.availability import watch_availability
from milvaion_worker.runtime.connection_news import WITHOUT_REDIS, announce
from milvaion_worker.runtime.coordination.claims import Claims
from milvaion_worker.runtime.coordination.fleet import Fleet
from milvaion_worker.runtime.log_shipper import LogShipper
from milvaion_worker.runtime.observers import Listeners
from milvaion_worker.runtime.presence import Presence
from milvaion_worker.runtime.schedule_keeper import keep_schedules
from milvaion_worker.runtime.side_tasks import restart_on_error
from milvaion_worker.runtime.slots import Slots
from milvaion_worker.runtime.stop_conditions import stop_conditions
from milvaion_worker.runtime.waiting import resolve, unless, within
from milvaion_worker.runtime.workshop import Workshop
from milvaion_worker.transports.interface import Console, Transport
from milvaion_worker.transports.reachability import Reachability

if TYPE_CHECKING:
    from milvaion_worker.runtime.redis_service import RedisService

_TIME_TO_STOP_RECEIVING = 2.0
_TIME_TO_FLUSH = 3.0
_TIME_TO_LEAVE_REDIS = 1.0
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
        self._fleet = Fleet(app, self._instance.instance_id)
        self._presence = Presence(app, self._instance, transport, self._fleet)
        self._slots = Slots(options.max_parallel_jobs, self._presence.count_jobs)
        self._shop = Workshop(
            app=app,
            instance=self._instance,
            transport=transport,
            executor=executor,
            slots=self._slots,
            claims=Claims(options),
            shipper=LogShipper(self._instance, transport),
            console=console,
            listeners=listeners,
        )
        self.attempts = Attempts(self._shop)
        self.has_started = asyncio.Event()
        self._services: list[asyncio.Task[None]] = []
        self._reachabilities: list[Reachability] = []
        self._redis: RedisService | None = None
        self._stopping: asyncio.Future[None] = asyncio.Future()
        self._hurrying: asyncio.Future[None] = asyncio.Future()
        self._stop_reason = ""
        self._failure: BaseException | None = None

    async def run(self) -> None:
        self._serve(self._shop.executor.serve())
        if self._options.health_port:
            from milvaion_worker.runtime.health import Health

            self._serve(Health(self._shop, self.attempts, self._why_unready).serve())
        try:
            await unless(self._stopping, self._connect())
            if not self._stopping.done():
                await self._work()
        finally:
            await self._close()
        if self._failure:
            raise self._failure

    def stop(self, reason: str, *, hurry: bool = False) -> None:
        """Take no more jobs. With `hurry`, do not wait for those that are running."""
        self._stop_reason = self._stop_reason or reason
        self._slots.close()
        resolve(self._stopping)
        if hurry:
            resolve(self._hurrying)

    def on_signal(self, name: str) -> None:
        self.stop(name, hurry=self._shop.is_signalled)
        self._shop.is_signalled = True

    async def _connect(self) -> None:
        broker = self._transport.reachability
        broker.watchers.append(self._on_broker_change)
        self._watch(broker)
        self._serve(self._transport.serve())
        redis = self._start_redis()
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

    def _start_redis(self) -> Reachability | None:
        if not (url := self._options.redis_url):
            if self._options.coordination:
                self._console.warning("Redis is off, so %s", WITHOUT_REDIS)
            return None
        from milvaion_worker.runtime.redis_service import RedisService

        self._redis = RedisService(url, self._shop, self.attempts, self._fleet)
        self._watch(self._redis.reachability)
        self._serve(self._redis.serve())
        return self._redis.reachability

    async def _work(self) -> None:
        heartbeats = self._keep_running("sends heartbeats", self._presence.keep_beating)
        self._keep_running("measures memory and CPU", self._presence.keep_sampling)
        self._keep_running("watches the executor", partial(watch_availability, self._shop))
        for condition in stop_conditions(self._shop, self.attempts):
            self._keep_running("watches a stop condition", partial(self._stop_when, condition))
        self._transport.start_receiving(self.attempts.receive)
        for reachability in self._reachabilities:
            reachability.refusal_is_fatal = False
        self._announce_start()
        sync = partial(keep_schedules, self._shop.app, self._console)
        self._keep_running("syncs the schedules", sync)
        await asyncio.wait((self._stopping,))
        await self._drain()
        heartbeats.cancel()
        await within(_TIME_TO_FLUSH, self._flush())

    async def _stop_when(self, condition: Callable[[], Awaitable[str]]) -> None:
        self.stop(await condition())

    def _why_unready(self) -> str:
        broker = self._transport.reachability
        if self._stopping.done():
            return f"draining ({self._stop_reason})"
        if not broker.is_up:
            return f"no connection to {broker.service}: {broker.problem}"
        if not self.has_started.is_set():
            return "starting"
        return self._shop.executor.why_unavailable() or self._transport.why_not_receiving()

    def _announce_start(self) -> None:
        worker_id, instance_id = self._instance.worker_id, self._instance.instance_id
        self._console.info(
            "%s is ready on %s, with %d slots for: %s",
            instance_id,
            self._transport.reachability.service,
            self._options.max_parallel_jobs,
            ", ".join(job.name for job in self._shop.app.jobs.values() if job.rank is not None),
        )
        self._listeners.emit(events.WorkerStarted, worker_id=worker_id, instance_id=instance_id)
        self.has_started.set()

    async def _drain(self) -> None:
        timeout = seconds(self._options.shutdown_timeout)
        hurry = asyncio.get_running_loop().call_later(timeout, resolve, self._hurrying)
        self._console.info(
            "Stopping (%s). %d running job(s) get up to %g s to finish",
            self._stop_reason,
            self._slots.running,
            0 if self._hurrying.done() else timeout,
        )
        self._listeners.emit(events.WorkerStopping, reason=self._stop_reason)
        self._shop.claims.excuse_all()
        await within(_TIME_TO_STOP_RECEIVING, self._transport.stop_receiving())
        resolve(self._shop.claims.draining)
        self.attempts.withdraw_all()
        await unless(self._hurrying, self.attempts.wait_until_none())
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
        if self._redis:
            await within(_TIME_TO_LEAVE_REDIS, self._redis.leave())
        await within(_TIME_TO_CLOSE, self._transport.close())
        await self._shop.executor.close()
        for task in self._services:
            task.cancel()
        await asyncio.wait(self._services, timeout=_TIME_TO_CLOSE)
        if self.has_started.is_set():
            self._console.info("%s has stopped", self._instance.instance_id)

    def _keep_running(
        self, purpose: str, work: Callable[[], Awaitable[None]]
    ) -> asyncio.Task[None]:
        return self._serve(restart_on_error(purpose, work, self._console))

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
        reachability.watchers.append(lambda state: announce(state, self._console, self._listeners))

    def _on_broker_change(self, broker: Reachability) -> None:
        self._presence.register_again()
        if not broker.is_up:
            self._shop.claims.doubt_recent_acks()
