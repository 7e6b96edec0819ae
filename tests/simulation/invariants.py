"""What must hold in every history, and the documented limits that excuse a breach."""

from collections import Counter
from enum import StrEnum
from math import inf

from milvaion_worker.protocol.outcomes import Status
from tests.simulation.lease_store import SLOW_ANSWER, TIME_TO_SAVE
from tests.simulation.scheduler import Report

_ROUND_TRIP = 0.1
_TIME_TO_RECONNECT = 0.5


class Invariant(StrEnum):
    REPORTED = "nothing is acknowledged unreported"
    EXCLUSIVE = "nothing overlaps under a live lease"
    COMPLETED_STANDS = "a stale instance never replaces Completed"
    FINAL_STANDS = "no Running follows a final status uncorrected"
    CANCELLED = "a cancelled job does not start"
    SETTLES = "everything settles"


class Excuse(StrEnum):
    NO_REDIS = "an instance could not reach Redis, or Redis lost its data"
    UNNOTICED = "an instance took a lost link to the broker for alive"
    HELD_UP = "a status was held up after the client library had it"
    GONE = "the instance that would have corrected the status was stopped"
    LEASE_LAPSED = "the first owner was frozen until its lease lapsed"


class Violation(AssertionError):
    def __init__(self, invariant, detail):
        super().__init__(f"{invariant}: {detail}")
        self.invariant = invariant


class Judge:
    def __init__(self, world):
        self.violation = None
        self.excused = Counter()
        self.reruns = 0
        self._world = world
        self._clock = world.clock
        self._cancels_heard = {}
        self._starts = {}

    def on_last_ack(self, work):
        statuses = {report.status for report in work.finals}
        lacks_letter = statuses == {Status.FAILED} and not work.has_dead_letter
        if work.retried_at is None and (lacks_letter or not statuses):
            self._breach(Invariant.REPORTED, f"{work} is gone from the broker")

    def on_cancel_heard(self, instance, occurrence_id):
        self._cancels_heard.setdefault(occurrence_id, {}).setdefault(instance, self._clock.now)

    def on_start(self, instance, work):
        self.reruns += work in self._starts
        self._starts.setdefault(work, {}).setdefault(instance, self._clock.now)
        self._check_cancel(instance, work)
        self._check_record(instance, work, "starts")
        for other in self._world.instances:
            if work in other.running:
                excuse = other is not instance and (
                    self._doubt(instance, work) or self._why_unprotected(other, work)
                )
                detail = f"{instance.name} starts {work}, which {other.name} runs"
                self._breach(Invariant.EXCLUSIVE, detail, excuse)

    def on_send(self, instance, work, status):
        if status is not Status.COMPLETED:
            self._check_record(instance, work, f"sends {status.name} for")
        is_stale = not self._world.broker.is_with(work, instance.transport)
        doubt = self._doubt(instance, work)
        return Report(work, status, instance, self._clock.now, is_stale, doubt)

    def on_answers(self, instance):
        """An instance that overestimates its lease may act beside the next owner."""
        if self._world.redis.wiped_at >= 0:
            return
        for runner in instance.attempts:
            claim, key = runner.state.claim, runner.delivery.identity.key
            granted_until = self._world.redis.granted_until.get((instance.name, key), 0.0)
            if claim.was_granted and granted_until < claim.safe_until:
                detail = f"{instance.name} counts on {key} until {claim.safe_until:.3f}"
                self._breach(Invariant.EXCLUSIVE, f"{detail}, not {granted_until:.3f}")

    def on_end(self):
        world = self._world
        for instance in world.instances:
            for context in instance.loop.errors:
                raise context.get("exception") or AssertionError(context["message"])
            if instance.attempts or not instance.slots.is_idle:
                phases = ", ".join(runner.state.phase.name for runner in instance.attempts)
                self._breach(Invariant.SETTLES, f"{instance.name} still holds {phases or 'a slot'}")
        if not world.is_settled:
            self._breach(Invariant.SETTLES, "the broker still has messages")
        for work in world.scheduler.works.values():
            self._check_statuses(work)

    def _check_cancel(self, instance, work):
        heard = self._cancels_heard.get(work.occurrence.id, {})
        for hearer, heard_at in heard.items():
            saved_at = max(heard_at, hearer.frozen_until) + _ROUND_TRIP
            if hearer is instance:
                self._breach(Invariant.CANCELLED, f"{instance.name} starts {work}")
            elif (
                hearer.stopped_at or inf
            ) > saved_at and saved_at + TIME_TO_SAVE < self._clock.now:
                is_cut_off = any(self._lacked_redis(each, heard_at) for each in (hearer, instance))
                excuse = (is_cut_off or self._was_slow(hearer, heard_at)) and Excuse.NO_REDIS
                detail = f"{instance.name} starts {work}, whose cancel {hearer.name} has heard"
                self._breach(Invariant.CANCELLED, detail, excuse)

    def _check_record(self, instance, work, deed):
        """Only a success may be told against what Redis says, or what it said a moment ago."""
        for runner in instance.attempts:
            record = self._world.redis.records.get(runner.delivery.identity.key)
            if runner.delivery.held.work is not work or not record:
                continue
            if record.owner != instance.name and record.until > self._clock.now:
                detail = f"{instance.name} {deed} {work}, which {record.owner} has claimed"
                self._breach(Invariant.EXCLUSIVE, detail, self._doubt(instance, work))

    def _check_statuses(self, work):
        success = next((each for each in work.finals if each.status is Status.COMPLETED), None)
        for report in work.finals if success else ():
            is_later = (
                report.arrived_at > success.arrived_at and report.status is not success.status
            )
            if is_later and report.is_stale:
                detail = f"{report.sender.name} has made {work} {report.status.name}"
                self._breach(Invariant.COMPLETED_STANDS, detail, self._excuse(report, success))
        last = work.occurrence.last_report
        if last and last.work is work and last.status is Status.RUNNING:
            finals = [report for each in work.occurrence.works for report in each.finals]
            final = max(finals, key=lambda report: report.arrived_at, default=None)
            detail = f"{last.sender.name} has left {work} Running"
            self._breach(Invariant.FINAL_STANDS, detail, final and self._excuse(last, final))

    def _excuse(self, late, final):
        work = late.work
        if late.arrived_at > late.sent_at + _ROUND_TRIP:
            return Excuse.HELD_UP
        if late.doubt:
            return late.doubt
        since = min(self._starts.get(work, {}).values(), default=0.0)
        holders = {final.sender, *self._starts.get(work, ())} - {late.sender}
        if any(self._lacked_redis(holder, since) for holder in holders):
            return Excuse.NO_REDIS
        if any(holder.stopped_at for holder in holders):
            return Excuse.GONE
        return None

    def _doubt(self, instance, work):
        """Why an instance cannot know that a work has gone to another."""
        world, now = self._world, self._clock.now
        if world.redis.wiped_at >= 0:
            return Excuse.NO_REDIS
        runners = [each for each in instance.attempts if each.delivery.held.work is work]
        is_told = all(runner.delivery.is_lost for runner in runners)
        has_claimed = any(runner.state.claim.was_granted for runner in runners)
        lately = now - (SLOW_ANSWER if self._was_slow(instance, now - SLOW_ANSWER) else 0.0)
        if self._lacked_redis(instance, lately) and not (is_told and has_claimed):
            return Excuse.NO_REDIS
        is_deaf = instance.host.broker_link.down_until > 0 and not is_told
        if is_deaf and not has_claimed and not world.broker.is_with(work, instance.transport):
            return Excuse.UNNOTICED
        return None

    def _why_unprotected(self, owner, work):
        since = self._starts[work][owner]
        if self._lacked_redis(owner, since) or self._was_slow(owner, since):
            return Excuse.NO_REDIS
        return Excuse.LEASE_LAPSED if owner.frozen_until > since else self._doubt(owner, work)

    def _lacked_redis(self, instance, since):
        down_until = instance.host.redis_link.down_until
        return (
            down_until > 0 and max(down_until, instance.frozen_until) + _TIME_TO_RECONNECT > since
        )

    def _was_slow(self, instance, since):
        slow_until = instance.host.redis_link.slow_until
        return slow_until > 0 and slow_until + SLOW_ANSWER > since

    def _breach(self, invariant, detail, excuse=None):
        if not excuse:
            self._world.note("VIOLATION: {}", detail)
            self.violation = self.violation or Violation(invariant, detail)
        else:
            self.excused[invariant, excuse] = 1
