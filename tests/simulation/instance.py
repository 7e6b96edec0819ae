"""One worker process: its real attempts, slots and claims, with all around them modelled."""

import functools

from milvaion_worker import Worker, WorkerOptions
from milvaion_worker.protocol import outgoing
from milvaion_worker.protocol.outcomes import Completed, Deferred, Failed, Interrupted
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
from tests.simulation.scenario import TIMEOUT, Ending
from tests.simulation.scheduler import JOB_NAME

_SHUTDOWN_TIMEOUT = 2.0
_TIME_TO_FLUSH = 3.0
_TIME_TO_LEAVE_REDIS = 0.1
_TIME_TO_STOP_A_JOB = 0.02
_RESTART_AFTER_CRASH = 1.0
_OUTCOMES = {
    Ending.SUCCEEDS: Completed(None),
    Ending.FAILS: Failed("It failed."),
    Ending.FAILS_FOR_GOOD: Failed("It failed.", permanent=True),
    Ending.DEFERS: Deferred(2.5),
}


@functools.cache
def _app(claim_timeout):
    options = WorkerOptions(
        worker_id="simulated", claim_timeout=claim_timeout, job_heartbeat_interval=1.3
    )
    worker = Worker(options)
    worker.add_job(
        JOB_NAME, lambda ctx: None, execution_timeout=TIMEOUT, max_retries=1, base_retry_delay=1.5
    )
    return warmed_app(worker)


class _Silent:
    """Stands in for the console, the listeners and the log shipper."""

    is_full = False

    def log(self, *args, **fields):
        pass

    info = add = emit = flush = log

    def error(self, *args, exc_info, extra):
        raise exc_info


class Reservation:
    def __init__(self, instance):
        self._instance = instance
        self.ready = instance.loop.create_future()
        self.ready.set_result(None)

    async def run(self, request, sink, stop):
        instance, loop = self._instance, self._instance.loop
        work = instance.world.scheduler.works[request.body]
        occurrence, ended = work.occurrence, loop.create_future()
        seconds, ending = occurrence.job.runs[min(occurrence.starts, len(occurrence.job.runs) - 1)]
        occurrence.starts += 1

        def end(outcome):
            if not ended.done():
                ended.set_result(outcome)

        def crash():
            if not ended.done():
                instance.host.kill(_RESTART_AFTER_CRASH)

        if ending is Ending.KILLS_ITS_WORKER:
            loop.call_later(seconds, crash)
        elif ending is not Ending.HANGS:
            loop.call_later(seconds, end, _OUTCOMES[ending])
        stop.add_done_callback(lambda _: loop.call_later(_TIME_TO_STOP_A_JOB, end, Interrupted()))
        instance.world.note("{} starts {}", instance.name, work)
        instance.world.judge.on_start(instance, work)
        instance.running.append(work)
        outcome = await ended
        instance.running.remove(work)
        instance.world.note("{} ends {}: {}", instance.name, work, outcome.name)
        return outcome

    def announce_drain(self, drain):
        pass

    def still_running(self):
        return None

    def close(self):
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
        self.claims = ClaimClient()
        self.records = RecordClient()
        self.slots = Slots(self.world.scenario.slots, lambda _: None)
        self.transport = self.world.transport_type(self)
        self.redis = RedisClient(self)
        self.attempts = ()
        self.loop.call_soon(self._start)

    def wall_clock(self):
        return EPOCH + self.world.clock.now + self.host.skew

    def reserve(self, job):
        return Reservation(self)

    def on_redis_connected(self):
        self.claims.is_available = True
        self.attempts.renew_claims()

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
        self.stopped_at = self.world.clock.now
        self.running = []
        self.loop.freeze()
        self.transport.close(is_orderly=is_orderly)

    def _start(self):
        scenario, silent = self.world.scenario, _Silent()
        self._context = WorkerContext(
            app=_app(scenario.claim_timeout),
            instance=outgoing.Instance("simulated", self.name),
            transport=self.transport,
            executor=self,
            slots=self.slots,
            claims=self.claims,
            records=self.records,
            limiter=Limiter(
                self.name, scenario.claim_timeout, self.records, self.slots, self.transport, silent
            ),
            pauses=PauseDetector(renewal_interval(scenario.claim_timeout)),
            shipper=silent,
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
        if self.attempts and self.loop.time() < deadline:
            self.loop.call_later(0.25, self._stop_when_idle, deadline, on_stopped)
            return
        for runner in self.attempts:
            runner.close()
        self.loop.call_later(_TIME_TO_LEAVE_REDIS, on_stopped)
