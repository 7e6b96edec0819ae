"""What must hold for jobs with a rate limit or a concurrency limit, and what excuses a breach."""

from dataclasses import dataclass
from enum import StrEnum
from math import inf

from milvaion_worker.protocol.outcomes import Failed, Status
from milvaion_worker.runtime.attempt.states import Phase
from milvaion_worker.runtime.claims.machine import renewal_interval
from tests.simulation.reservation import TIME_TO_KILL
from tests.simulation.scenario import TIMEOUT, Ending

TICK = 0.5
_PERIOD = 1.0
_PRECISION = 0.001
_TIME_TO_GIVE_WAY = 1.5
_WITH_SLOT = (Phase.WAITING_FOR_SLOT, Phase.RUNNING, Phase.STOPPING, Phase.KILLING)


class LimitInvariant(StrEnum):
    CONCURRENCY = "no more jobs run than the concurrency limit allows"
    RATE = "no more jobs start in any span than the rate allows"
    NO_SLOT = "a held job has no slot"
    COSTS_NOTHING = "a limit costs a job no retry and none of its timeout"
    RELEASED = "a settled job has no place"
    USED = "without faults, a free place is used within a second"


class LimitExcuse(StrEnum):
    FROZEN = "a holder was frozen until its place had lapsed"
    UNSEEN_LOSS = "Redis lost its data before an instance started, or while it was cut off anyway"
    NO_SLOT = "a job without a slot had the place, and had yet to hear that another wanted it"
    GAVE_WAY = "two jobs that each had one of two limits gave way to each other a few times"


@dataclass(eq=False)
class Start:
    instance: object
    work: object
    at: float
    called_at: float = inf
    ended_at: float = inf
    has_failed: bool = False
    was_frozen_before_call: bool = False

    @property
    def is_running(self):
        return self.ended_at == inf and self.instance.stopped_at is None


class LimitJudge:
    def __init__(self, world):
        self._world = world
        self._clock = world.clock
        self._scenario = scenario = world.scenario
        self._breach = world.judge.breach
        self._starts = []
        self._passed_over = {}
        """Since which tick each held job could have started, with no other start in between."""
        self._sat_on_at = -inf
        """The last tick at which each free place was with a job that had no slot."""
        has_both = scenario.concurrency_limit and scenario.rate_limit
        self._can_trade = has_both and scenario.has_named_limits
        endings = {run.ending for job in scenario.jobs for run in job.runs}
        self._has_faults = bool(scenario.faults) or Ending.KILLS_ITS_WORKER in endings

    def on_start(self, instance, work):
        self._starts.append(Start(instance, work, self._clock.now))
        self._passed_over = {}
        running = [start for start in self._starts if start.is_running]
        if (excess := len(running) - (self._scenario.concurrency_limit or inf)) > 0:
            is_frozen = sum(map(self._is_overdue, running)) >= excess
            excuse = LimitExcuse.FROZEN if is_frozen else self._why_uncounted(running)
            self._breach(LimitInvariant.CONCURRENCY, _tell(running, "run at once"), excuse)

    def on_handler_called(self, instance, work):
        called = self._last_start(instance, work)
        now = called.called_at = self._clock.now
        called.was_frozen_before_call = called.at < instance.frozen_until <= now
        recent = [start for start in self._starts if now - _PERIOD < start.called_at <= now]
        if (excess := len(recent) - (self._scenario.rate_limit or inf)) > 0:
            is_frozen = sum(start.was_frozen_before_call for start in recent) >= excess
            excuse = LimitExcuse.FROZEN if is_frozen else self._why_uncounted(recent)
            self._breach(LimitInvariant.RATE, _tell(recent, "start within a second"), excuse)

    def on_run_ended(self, instance, work, outcome):
        start = self._last_start(instance, work)
        start.ended_at, start.has_failed = self._clock.now, isinstance(outcome, Failed)

    def on_retry(self, instance, work, retry):
        if retry.message.retry_count > work.message.retry_count:
            self._check_blame(instance, work, "spends a retry of")

    def on_send(self, instance, work, status):
        """A job that has not started can fail for its crashes or its data."""
        if status is Status.TIMED_OUT or (status is Status.FAILED and _has_run(instance, work)):
            self._check_blame(instance, work, f"sends {status.name} for")

    def on_tick(self):
        """Call this every `TICK`, when no instance has anything left to do at that time."""
        if not self._scenario.has_limit:
            return
        for instance in self._world.instances:
            permitted = sum(runner.state.phase in _WITH_SLOT for runner in instance.attempts)
            if instance.slots.running > permitted and instance.loop.backlog is None:
                self._breach(LimitInvariant.NO_SLOT, f"{instance.name} has given out too many")
        if not self._has_faults:
            self._check_use()

    def on_end(self):
        for instance in self._world.instances:
            if instance.limiter and instance.limiter.permits:
                self._breach(LimitInvariant.RELEASED, f"{instance.name} still renews one")

    def _last_start(self, instance, work):
        own = (each for each in reversed(self._starts) if each.instance is instance)
        return next((start for start in own if start.work is work), None)

    def _check_blame(self, instance, work, deed):
        start = self._last_start(instance, work)
        has_timed_out = start and start.ended_at + _PRECISION >= start.at + TIMEOUT
        if not (has_timed_out or (start and start.has_failed)):
            self._breach(LimitInvariant.COSTS_NOTHING, f"{instance.name} {deed} {work}")

    def _check_use(self):
        """A job that waits in the broker is left out, since nothing can call it back early."""
        now, instances, room = self._clock.now, self._world.instances, self._room()
        passed_over = [
            runner
            for instance in instances
            if room > 0 and len(instance.running) < self._scenario.slots
            for runner in instance.attempts
            if runner.state.phase is Phase.LIMITED
        ]
        phases = [runner.state.phase for instance in instances for runner in instance.attempts]
        if phases.count(Phase.WAITING_FOR_SLOT) >= room > 0:
            self._sat_on_at = now
        self._passed_over = {runner: self._passed_over.get(runner, now) for runner in passed_over}
        # A contender asks again within a lease, and the holder hears of it at its next renewal.
        lease = self._scenario.claim_timeout
        time_to_yield = lease + renewal_interval(lease) + TICK
        for runner, since in self._passed_over.items():
            if since < now:
                is_yielding = self._sat_on_at >= now - TICK and now <= since + time_to_yield
                detail = f"{runner.delivery.held.work} could have started at {since}"
                is_trading = self._can_trade and now <= since + _TIME_TO_GIVE_WAY
                excuse = LimitExcuse.NO_SLOT if is_yielding else is_trading and LimitExcuse.GAVE_WAY
                self._breach(LimitInvariant.USED, detail, excuse)

    def _room(self):
        """How many more jobs the limits would allow to start now."""
        since, scenario = self._clock.now - _PERIOD, self._scenario
        running = sum(start.is_running for start in self._starts)
        recent = sum(min(start.called_at, start.ended_at) > since for start in self._starts)
        return min(
            (scenario.concurrency_limit or inf) - running, (scenario.rate_limit or inf) - recent
        )

    def _is_overdue(self, start):
        """The time to kill the job came while its instance was frozen, which it was until now."""
        instance, now = start.instance, self._clock.now
        attempts = (each for each in instance.attempts if each.delivery.held.work is start.work)
        is_due = any(each.state.kill_at < min(now, instance.frozen_until) for each in attempts)
        return is_due and now <= instance.frozen_until + TIME_TO_KILL + _PRECISION

    def _why_uncounted(self, starts):
        """An instance that saw Redis go with its data must wait until the holders have renewed."""
        wiped_at = self._world.redis.wiped_at
        is_recent = self._clock.now < wiped_at + self._scenario.claim_timeout + _PERIOD
        has_missed_it = any(
            start.at > wiped_at and start.instance not in self._world.redis.witnesses
            for start in starts
        )
        return wiped_at >= 0 and is_recent and has_missed_it and LimitExcuse.UNSEEN_LOSS


def _has_run(instance, work):
    attempts = (each.state for each in instance.attempts if each.delivery.held.work is work)
    return any(each.claim.started_at < inf and not each.errors for each in attempts)


def _tell(starts, deed):
    return ", ".join(f"{start.work} on {start.instance.name}" for start in starts) + f" {deed}"
