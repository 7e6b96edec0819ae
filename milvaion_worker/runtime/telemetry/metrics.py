"""The figures that Prometheus scrapes."""

import asyncio
import itertools
import math
from contextlib import suppress
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest

from milvaion_worker.events import ConnectionRestored, JobFinished
from milvaion_worker.protocol.outcomes import OutcomeName
from milvaion_worker.runtime.attempt.registry import Attempts
from milvaion_worker.runtime.context import WorkerContext
from milvaion_worker.transports.interface import Stage

_DURATION_BUCKETS = (0.01, 0.05, 0.25, 1, 5, 15, 60, 300, 900, 3600, math.inf)
_TIME_TO_COUNT = 1.0


class Metrics:
    def __init__(self, context: WorkerContext, attempts: Attempts) -> None:
        self._app = context.app
        self._transport = context.transport
        # Not the global one, which may hold the app's own metrics under the same names.
        self._registry = registry = CollectorRegistry()
        self._attempts = Counter(
            "milvaion_attempts", "Attempts that ended", ["job_name", "outcome"], registry=registry
        )
        self._durations = Histogram(
            "milvaion_attempt_duration_seconds",
            "How long attempts ran",
            ["job_name"],
            buckets=_DURATION_BUCKETS,
            registry=registry,
        )
        self._dropped_logs = Counter(
            "milvaion_dropped_logs", "Log entries past a limit", ["job_name"], registry=registry
        )
        held = Counter(
            "milvaion_jobs_held",
            "Attempts that a limit held",
            ["job_name", "limit"],
            registry=registry,
        )
        reconnects = Counter(
            "milvaion_reconnects", "Connections that were restored", ["service"], registry=registry
        )
        running = Gauge("milvaion_jobs_running", "Jobs that have a slot", registry=registry)
        waiting = Gauge(
            "milvaion_jobs_waiting",
            "Jobs held for a slot, by a limit or until later",
            ["on"],
            registry=registry,
        )
        self._delayed = Gauge(
            "milvaion_fleet_jobs_delayed",
            "Jobs of all instances that wait in the broker's delay queues or delay topic",
            registry=registry,
        )
        # Prometheus sees no increase in a series that begins at 1, and would miss a first failure.
        for job, outcome in itertools.product(context.app.jobs.values(), get_args(OutcomeName)):
            self._attempts.labels(job.name, outcome)
            self._dropped_logs.labels(job.name)
            for limit in job.limits:
                held.labels(job.name, limit.option)
        context.limiter.on_held = lambda job, limit: held.labels(job.name, limit.option).inc()
        reconnects.labels(context.transport.connection.service)
        if context.app.options.redis_url:
            reconnects.labels("Redis")
        running.set_function(lambda: context.slots.running)
        waiting.labels("slot").set_function(lambda: attempts.count(Stage.WAITING))
        waiting.labels("limit").set_function(lambda: attempts.count(Stage.LIMITED))
        waiting.labels("time").set_function(lambda: attempts.count(Stage.PARKED))
        context.listeners.watch(JobFinished, self._count)
        context.listeners.watch(
            ConnectionRestored, lambda back: reconnects.labels(back.service).inc()
        )

    async def render(self) -> bytes:
        delayed = None
        with suppress(TimeoutError):
            async with asyncio.timeout(_TIME_TO_COUNT):
                delayed = await self._transport.count_delayed()
        self._delayed.set(math.nan if delayed is None else delayed)
        return generate_latest(self._registry)

    def _count(self, finished: JobFinished) -> None:
        # An unknown name is anyone's text, and each would be a series of its own.
        name = finished.job_name if self._app.find(finished.job_name) else "(unknown)"
        self._attempts.labels(name, finished.outcome).inc()
        self._durations.labels(name).observe(finished.duration)
        self._dropped_logs.labels(name).inc(finished.dropped_logs)
