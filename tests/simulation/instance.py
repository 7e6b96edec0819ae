"""One worker process: its real attempts, slots, claims and limiter, with all else modelled."""

import functools
import random

from milvaion_worker import Limit, Worker, WorkerOptions
from milvaion_worker.protocol import outgoing
from milvaion_worker.runtime.attempt.machine import Signal
from milvaion_worker.runtime.attempt.pauses import PauseDetector
from milvaion_worker.runtime.attempt.registry import Attempts
from milvaion_worker.runtime.attempt.slots import Slots
from milvaion_worker.runtime.claims.client import ClaimClient
from milvaion_worker.runtime.claims.machine import renewal_interval
from milvaion_worker.runtime.context import WorkerContext
from milvaion_worker.runtime.limits.limiter import Limiter
from milvaion_worker.runtime.records.client import RecordClient
from milvaion_worker.worker import warmed_app
from tests.simulation.clock import EPOCH, Loop
from tests.simulation.lease_store import RedisClient
from tests.simulation.reservation import Reservation
from tests.simulation.scenario import TIMEOUT
from tests.simulation.scheduler import JOB_NAME

_SHUTDOWN_TIMEOUT = 2.0
_TIME_TO_FLUSH = 3.0
_TIME_TO_LEAVE_REDIS = 0.1


@functools.cache
def _app(claim_timeout, concurrency_limit, rate_limit, has_named_limits):
    options = WorkerOptions(
        worker_id="simulated", claim_timeout=claim_timeout, job_heartbeat_interval=1.3
    )
    worker, name = Worker(options), "shared" if has_named_limits else None
    worker.add_job(
        JOB_NAME,
        lambda ctx: None,
        execution_timeout=TIMEOUT,
        max_retries=1,
        base_retry_delay=1.5,
        concurrency_limit=concurrency_limit and Limit(concurrency_limit, name=name),
        rate_limit=rate_limit and Limit(f"{rate_limit}/s", name=name),
    )
    return warmed_app(worker)


class _Silent:
    """Stands in for the console and the listeners."""

    def log(self, *args, **fields):
        pass

    info = warning = emit = log

    def error(self, *args, exc_info, extra):
        raise exc_info


class _LogShipper:
    is_full = False

    def __init__(self, instance):
        self._instance = instance

    def add(self, occurrence_id, entry):
        if entry.category == "Limit":
            self._instance.world.note("{} says why {} is held", self._instance.name, occurrence_id)

    def flush(self):
        pass


class Instance:
    def __init__(self, host, name):
        self.host = host
        self.name = name
        self.world = host.world
        self.loop = Loop(self.world.clock)
        self.running = []
        self.frozen_until = 0.0
        self.is_draining = False
        self.stopped_at = None
        self.has_drained = False
        self.claims = ClaimClient()
        self.records = RecordClient()
        self.slots = Slots(self.world.scenario.slots, lambda _: None)
        self.transport = self.world.transport_type(self)
        self.redis = RedisClient(self)
        self.attempts = ()
        self.limiter = None
        self.loop.call_soon(self._start)

    def wall_clock(self):
        return EPOCH + self.world.clock.now + self.host.skew

    def reserve(self, job, shared):
        return Reservation(self)

    def drain(self, on_stopped):
        """Follows the supervisor."""
        self._context.is_signalled = self.claims.is_death_expected = True
        self.slots.close()
        self.attempts.renew_claims()
        self.transport.is_receiving = False
        self.attempts.drain()
        self.loop.call_later(_SHUTDOWN_TIMEOUT, self.attempts.post, Signal.INTERRUPT)
        self._stop_when_idle(self.loop.time() + _SHUTDOWN_TIMEOUT + _TIME_TO_FLUSH, on_stopped)

    def stop(self, *, is_orderly):
        self.stopped_at, self.has_drained = self.world.clock.now, is_orderly
        self.running = []
        self.loop.freeze()
        self.transport.close(is_orderly=is_orderly)

    def _start(self):
        scenario, silent = self.world.scenario, _Silent()
        self.limiter = Limiter(
            self.name,
            scenario.claim_timeout,
            self.records,
            self.slots,
            self.transport,
            silent,
            wall_clock=self.wall_clock,
            roll=random.Random(self.name).random,
        )
        limits = scenario.concurrency_limit, scenario.rate_limit, scenario.has_named_limits
        self._context = WorkerContext(
            app=_app(scenario.claim_timeout, *limits),
            instance=outgoing.Instance("simulated", self.name),
            transport=self.transport,
            executor=self,
            slots=self.slots,
            claims=self.claims,
            records=self.records,
            limiter=self.limiter,
            pauses=PauseDetector(renewal_interval(scenario.claim_timeout)),
            shipper=_LogShipper(self),
            logger=silent,
            listeners=silent,
            wall_clock=self.wall_clock,
        )
        self.attempts = Attempts(self._context)
        self._keep_renewing()
        self.redis.connect()
        self.transport.connect()

    def _keep_renewing(self):
        self.attempts.renew_claims()
        self.loop.call_later(self._context.pauses.interval, self._keep_renewing)

    def _stop_when_idle(self, deadline, on_stopped):
        if self.running or (self.attempts and self.loop.time() < deadline):
            self.loop.call_later(0.25, self._stop_when_idle, deadline, on_stopped)
            return
        for runner in self.attempts:
            runner.close()
        self.loop.call_later(_TIME_TO_LEAVE_REDIS, on_stopped)
