"""The life of an instance: connect, take jobs, drain, send the final heartbeat."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from milvaion_worker import events
from milvaion_worker.execution.interface import Executor
from milvaion_worker.jobs.registration.app import App
from milvaion_worker.options import seconds
from milvaion_worker.options.worker import client_options_of
from milvaion_worker.protocol.outgoing import Instance
from milvaion_worker.runtime.attempt.machine import Signal
from milvaion_worker.runtime.attempt.pauses import PauseDetector
from milvaion_worker.runtime.attempt.registry import Attempts
from milvaion_worker.runtime.attempt.slots import Slots
from milvaion_worker.runtime.claims.client import ClaimClient
from milvaion_worker.runtime.claims.fleet import Fleet
from milvaion_worker.runtime.claims.machine import renewal_interval
from milvaion_worker.runtime.context import WorkerContext
from milvaion_worker.runtime.lifecycle.api_access import ApiAccess
from milvaion_worker.runtime.lifecycle.availability import watch_availability
from milvaion_worker.runtime.lifecycle.repeat_guard import RepeatGuard
from milvaion_worker.runtime.lifecycle.side_tasks import restart_on_error
from milvaion_worker.runtime.lifecycle.stop_conditions import stop_conditions
from milvaion_worker.runtime.lifecycle.syncing import sync_schedules, sync_workflows
from milvaion_worker.runtime.limits.limiter import Limiter
from milvaion_worker.runtime.records.client import Call, RecordClient, Reply
from milvaion_worker.runtime.telemetry.connection_events import (
    WITHOUT_REDIS,
    report_connection_change,
)
from milvaion_worker.runtime.telemetry.log_shipper import LogShipper
from milvaion_worker.runtime.telemetry.observers import Listeners
from milvaion_worker.runtime.telemetry.worker_heartbeat import WorkerHeartbeat
from milvaion_worker.runtime.waiting import resolve, run_until, within
from milvaion_worker.transports.connection_monitor import ConnectionMonitor
from milvaion_worker.transports.interface import Delivery, Logger, Transport

if TYPE_CHECKING:
    from milvaion_worker.runtime.redis.service import RedisService

_TIME_TO_STOP_RECEIVING = 2.0
_TIME_TO_FLUSH = 3.0
_TIME_TO_LEAVE_REDIS = 3.0
_TIME_TO_CLOSE = 5.0


class Supervisor:
    def __init__(
        self,
        app: App,
        transport: Transport,
        executor: Executor,
        logger: Logger,
        listeners: Listeners,
    ) -> None:
        self._options = options = app.options
        self._instance = Instance(options.worker_id, f"{options.worker_id}-{secrets.token_hex(4)}")
        self._transport = transport
        self._logger = logger
        self.listeners = listeners
        self._fleet = Fleet(app, self._instance.instance_id)
        self._heartbeat = WorkerHeartbeat(app, self._instance, transport, self._fleet, logger)
        self._slots = Slots(options.max_parallel_jobs, self._heartbeat.count_jobs)
        lease, records = seconds(options.claim_timeout), RecordClient()
        self._context = WorkerContext(
            app=app,
            instance=self._instance,
            transport=transport,
            executor=executor,
            slots=self._slots,
            claims=ClaimClient(),
            records=records,
            limiter=Limiter(
                self._instance.instance_id, lease, records, self._slots, transport, logger
            ),
            pauses=PauseDetector(renewal_interval(lease)),
            shipper=LogShipper(self._instance, transport),
            logger=logger,
            listeners=listeners,
        )
        self.attempts = Attempts(self._context)
        api_options = client_options_of(options)
        self._api = ApiAccess(api_options, logger) if api_options else None
        self._repeat_guard = RepeatGuard(options.worker_id, self._api, logger)
        self.has_started = asyncio.Event()
        self._services: list[asyncio.Task[None]] = []
        self._monitors: list[ConnectionMonitor] = []
        self._redis: RedisService | None = None
        self._stopping: asyncio.Future[None] = asyncio.Future()
        self._hurrying: asyncio.Future[None] = asyncio.Future()
        self._stop_reason = ""
        self._failure: BaseException | None = None

    async def run(self) -> None:
        self._serve(self._context.executor.serve())
        self._keep_running("renews claims", self.attempts.keep_renewing)
        if self._options.health_port:
            from milvaion_worker.runtime.telemetry.health import Health

            self._serve(Health(self._context, self.attempts, self._why_unready).serve())
        try:
            await run_until(self._stopping, self._start())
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

    def keep_records_with(self, apply: Callable[[list[Call]], Sequence[Reply | None]]) -> None:
        """For an embedded worker, which has no Redis."""
        self._context.records.answer_with(apply)
        self._context.limiter.open()

    def on_signal(self, name: str) -> None:
        self.stop(name, hurry=self._context.is_signalled)
        self._context.is_signalled = True

    async def _start(self) -> None:
        # The executor first: a worker whose jobs cannot run must not join a consumer group.
        await self._context.executor.wait_until_ready()
        await self._connect()

    async def _connect(self) -> None:
        broker = self._transport.connection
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
            failed = [service for service in self._monitors if not service.is_up]
            causes = "; ".join(f"{s.service} at {s.address}: {s.problem}" for s in failed)
            raise ConnectionError(f"Could not connect within {timeout:g} s. {causes}.")

    def _start_redis(self) -> ConnectionMonitor | None:
        if not (url := self._options.redis_url):
            if self._options.coordination:
                self._logger.warning("Redis is off, so %s", WITHOUT_REDIS)
            return None
        from milvaion_worker.runtime.redis.service import RedisService

        self._redis = RedisService(url, self._context, self.attempts, self._fleet)
        self._watch(self._redis.connection)
        self._serve(self._redis.serve())
        return self._redis.connection

    async def _work(self) -> None:
        heartbeats = self._keep_running("sends heartbeats", self._heartbeat.send_heartbeats)
        self._keep_running("measures memory and CPU", self._heartbeat.sample_usage)
        self._keep_running("watches the executor", partial(watch_availability, self._context))
        for condition in stop_conditions(self._context, self.attempts):
            self._keep_running("watches a stop condition", partial(self._stop_when, condition))
        self._keep_running("prevents repeats", self._repeat_guard.run)
        self._transport.start_receiving(self._receive, self._context.claims.record_recent_acks)
        for monitor in self._monitors:
            monitor.refusal_is_fatal = False
        self._announce_start()
        syncing = self._context.app, self._api, self._logger
        self._keep_running("syncs the schedules", partial(sync_schedules, *syncing))
        self._keep_running("syncs the workflows", partial(sync_workflows, *syncing))
        self._keep_running("looks for what has fired", self._repeat_guard.catch_up)
        await asyncio.wait((self._stopping,))
        await self._drain()
        heartbeats.cancel()
        await within(_TIME_TO_FLUSH, self._flush())

    def _receive(self, delivery: Delivery) -> None:
        self._repeat_guard.on_delivery(delivery.message)
        self.attempts.receive(delivery)

    async def _stop_when(self, condition: Callable[[], Awaitable[str]]) -> None:
        self.stop(await condition())

    def _why_unready(self) -> str:
        broker = self._transport.connection
        if self._stopping.done():
            return f"draining ({self._stop_reason})"
        if not broker.is_up:
            return f"no connection to {broker.service}: {broker.problem}"
        if not self.has_started.is_set():
            return "starting"
        return self._context.executor.why_unavailable() or self._transport.why_not_receiving()

    def _announce_start(self) -> None:
        worker_id, instance_id = self._instance.worker_id, self._instance.instance_id
        self._logger.info(
            "%s is ready on %s, with %d slots for: %s",
            instance_id,
            self._transport.connection.service,
            self._options.max_parallel_jobs,
            ", ".join(job.name for job in self._context.app.jobs.values() if job.rank is not None),
        )
        self.listeners.emit(events.WorkerStarted, worker_id=worker_id, instance_id=instance_id)
        self.has_started.set()

    async def _drain(self) -> None:
        timeout = seconds(self._options.shutdown_timeout)
        hurry = asyncio.get_running_loop().call_later(timeout, resolve, self._hurrying)
        self._logger.info(
            "Stopping (%s). %d running job(s) get up to %g s to finish",
            self._stop_reason,
            self._slots.running,
            0 if self._hurrying.done() else timeout,
        )
        self.listeners.emit(events.WorkerStopping, reason=self._stop_reason)
        self._context.claims.is_death_expected = True
        self.attempts.renew_claims()
        await within(_TIME_TO_STOP_RECEIVING, self._transport.stop_receiving())
        self.attempts.drain()
        await run_until(self._hurrying, self.attempts.wait_until_none())
        hurry.cancel()
        self.attempts.post(Signal.INTERRUPT)
        await self._slots.none_running.wait()  # The executor bounds this.

    async def _flush(self) -> None:
        await self.attempts.wait_until_none()
        if logs_sent := self._context.shipper.flush():
            await logs_sent
        await self._heartbeat.send_final_heartbeat()
        await self._repeat_guard.wait_until_idle()

    async def _close(self) -> None:
        if unsettled := list(self.attempts):
            text = "%d job(s) could not be reported and will run again"
            self._logger.warning(text, len(unsettled))
        for runner in unsettled:
            runner.close()
        if self._redis:
            await within(_TIME_TO_LEAVE_REDIS, self._redis.leave())
        await within(_TIME_TO_CLOSE, self._transport.close())
        await self._context.executor.close()
        for task in self._services:
            task.cancel()
        await asyncio.wait(self._services, timeout=_TIME_TO_CLOSE)
        if self._api:
            await self._api.close()
        if self.has_started.is_set():
            self._logger.info("%s has stopped", self._instance.instance_id)

    def _keep_running(
        self, purpose: str, work: Callable[[], Awaitable[None]]
    ) -> asyncio.Task[None]:
        return self._serve(restart_on_error(purpose, work, self._logger))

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

    def _watch(self, monitor: ConnectionMonitor) -> None:
        self._monitors.append(monitor)
        monitor.watchers.append(
            lambda state: report_connection_change(state, self._logger, self.listeners)
        )

    def _on_broker_change(self, broker: ConnectionMonitor) -> None:
        self._heartbeat.register_again()
        if not broker.is_up:
            self._context.claims.record_recent_acks()
