"""What must hold in every history, and the documented limits that excuse a breach."""

from collections import Counter
from enum import StrEnum
from math import inf

from milvaion_worker.protocol.outcomes import Status
from milvaion_worker.runtime.claims.machine import HANDOVER_TIME
from tests.simulation.clock import EPOCH
from tests.simulation.lease_store import READ_INTERVAL, SLOW_ANSWER
from tests.simulation.scheduler import Report

_ROUND_TRIP = 0.1
_TIMER_PRECISION = 0.001
_EXPIRY_PRECISION = 0.002
_TIME_TO_NOTICE_LOSS = 2.1
_TIME_TO_SAVE_A_STATUS = 0.3
_TIME_TO_SAVE_A_CANCEL = 0.5


class Invariant(StrEnum):
    REPORTED = "nothing is acknowledged unreported"
    EXCLUSIVE = "nothing overlaps under a live lease"
    COMPLETED_STANDS = "a stale instance never replaces Completed"
    FINAL_STANDS = "no Running follows a final status uncorrected"
    CANCELLED = "a cancelled job does not start"
    NOT_LATE = "an expired job does not start from its only copy"
    STARTED_STANDS = "only a job that is late and has not started expires"
    NOT_EARLY = "no wait ends early"
    NOT_OVERTAKING = "no report overtakes what the scheduler is still saving"
    SETTLES = "everything settles"


class Excuse(StrEnum):
    NO_REDIS = "an instance could not reach Redis, or Redis lost its data"
    UNNOTICED = "an instance took a lost link to the broker for alive"
    HELD_UP = "a status was held up after the client library had it"
    GONE = "the instance that would have corrected the status was stopped"
    SAME_KEY = "a workflow's repeat looked exactly like its predecessor"
    REPEATED = "the sender had a live lease, and Completed was sent again after it"
    RERUN = "the broker delivered a reported job again, and its second run was cut short"
    LEASE_LAPSED = "the first owner was frozen before its claim was written, or until it lapsed"
    UNMARKED = "a short run on Kafka was reported, and left neither a commit nor a mark of done"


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
        self._cancels_published = {}
        self._cancels_heard = {}
        self._starts = {}
        self._last_starts = {}
        self._reruns_by_right = set()
        self._unowned_starts = {}
        self._unowned_claims = set()
        self._deaf_starts = set()

    def on_last_ack(self, work):
        statuses = {report.status for report in work.finals}
        lacks_letter = statuses == {Status.FAILED} and not work.has_dead_letter
        if work.retried_at is None and (lacks_letter or not statuses):
            detail = f"{work} is gone from the broker"
            self.breach(Invariant.REPORTED, detail, self._why_unneeded(work))

    def on_cancel_published(self, occurrence_id):
        self._cancels_published.setdefault(occurrence_id, self._clock.now)

    def on_cancel_heard(self, instance, occurrence_id):
        self._cancels_heard.setdefault(occurrence_id, {}).setdefault(instance, self._clock.now)

    def on_start(self, instance, work):
        self.reruns += work in self._starts
        self._starts.setdefault(work, {}).setdefault(instance, self._clock.now)
        self._last_starts[work] = self._clock.now
        if instance.wall_clock() + _TIMER_PRECISION < (work.message.not_before or 0):
            self.breach(Invariant.NOT_EARLY, f"{instance.name} starts {work} before it is due")
        if self._world.scenario.has_limit and self._doubt(instance, work) is Excuse.UNNOTICED:
            self._deaf_starts.add((instance, work))
        self._check_cancel(instance, work)
        self._check_late_start(instance, work)
        self._check_rerun(instance, work)
        self._check_record(instance, work, "starts")
        for other in self._world.instances:
            if work in other.running:
                excuse = other is not instance and (
                    self._doubt(instance, work) or self._why_unprotected(other, work)
                )
                detail = f"{instance.name} starts {work}, which {other.name} runs"
                self.breach(Invariant.EXCLUSIVE, detail, excuse)

    def on_send(self, instance, work, status, *, is_expiry):
        if status is not Status.COMPLETED:
            self._check_record(instance, work, f"sends {status.name} for")
        if is_expiry:
            self._check_expiry(instance, work)
        elif status is Status.CANCELLED:
            saved_at = self._cancels_published[work.occurrence.id] + _TIME_TO_SAVE_A_CANCEL
            self._check_saved(saved_at, f"{instance.name} reports {work} as Cancelled")
        now = self._clock.now
        is_held = self._world.broker.is_with(work, instance.transport)
        is_stale = not is_held and (instance, work) not in self._reruns_by_right
        had_lease = self._world.redis.granted_until.get((instance.name, work.key), 0.0) > now
        is_due_again = work.finals and is_held and had_lease and status is Status.RUNNING
        if is_due_again and self._world.scenario.has_limit:  # It is Running while it is held.
            self._reruns_by_right.add((instance, work))
        doubt = self._doubt(instance, work) or self._unowned_starts.get((instance, work))
        return Report(work, status, instance, now, is_stale, had_lease, doubt)

    def on_dead_letter(self, instance, work):
        first_at = min((report.arrived_at for report in work.statuses), default=inf)
        self._check_saved(first_at + _TIME_TO_SAVE_A_STATUS, f"{instance.name} dead-letters {work}")

    def on_new_claim(self, instance, key):
        for delivery in (
            instance.transport.deliveries if instance.host.broker_link.down_until else ()
        ):
            work = delivery.held.work
            if work.key == key and not self._world.broker.is_with(work, instance.transport):
                self._unowned_claims.add((instance, work))

    def on_answers(self, instance):
        """An instance that overestimates its lease may act beside the next owner."""
        if self._world.redis.wiped_at >= 0:
            return
        for runner in instance.attempts:
            claim, key = runner.state.claim, runner.delivery.identity.key
            granted_until = self._world.redis.granted_until.get((instance.name, key), 0.0)
            if claim.was_granted and granted_until < claim.safe_until:
                detail = f"{instance.name} counts on {key} until {claim.safe_until:.3f}"
                self.breach(Invariant.EXCLUSIVE, f"{detail}, not {granted_until:.3f}")

    def on_end(self):
        world = self._world
        for instance in world.instances:
            for context in instance.loop.errors:
                raise context.get("exception") or AssertionError(context["message"])
            if instance.attempts or not instance.slots.is_idle:
                phases = ", ".join(runner.state.phase.name for runner in instance.attempts)
                self.breach(Invariant.SETTLES, f"{instance.name} still holds {phases or 'a slot'}")
        if not world.is_settled:
            self.breach(Invariant.SETTLES, "the broker still has messages")
        for work in world.scheduler.works.values():
            self._check_statuses(work)

    def _why_unneeded(self, work):
        return (
            any(self._stands_for(each, work) for each in work.occurrence.works) and Excuse.SAME_KEY
        )

    def _stands_for(self, duplicate, work):
        if duplicate is work or duplicate.key != work.key:
            return False
        started_at = self._last_starts.get(duplicate, -inf)
        is_reported = duplicate.retried_at or any(
            each.sent_at > started_at for each in duplicate.finals
        )
        is_over = any(
            each.status in (Status.COMPLETED, Status.CANCELLED) for each in duplicate.finals
        )
        return is_over or (is_reported and EPOCH + started_at > work.dispatched_at)

    def _check_saved(self, saved_at, deed):
        if self._clock.now + _TIMER_PRECISION < saved_at:
            self.breach(Invariant.NOT_OVERTAKING, f"{deed} too early")

    def _check_cancel(self, instance, work):
        for hearer, heard_at in self._cancels_heard.get(work.occurrence.id, {}).items():
            saved_at = max(heard_at, hearer.frozen_until) + _ROUND_TRIP
            was_saved = (hearer.stopped_at or inf) > saved_at
            read_at = (
                saved_at if instance.redis.connected_at > saved_at else saved_at + READ_INTERVAL
            )
            if hearer is instance:
                self.breach(Invariant.CANCELLED, f"{instance.name} starts {work}")
            elif was_saved and max(read_at, instance.frozen_until + _ROUND_TRIP) < self._clock.now:
                since = self._cancels_published[work.occurrence.id]
                is_cut_off = any(
                    self.lacked_redis(each, since) or self.was_slow(each, since)
                    for each in (hearer, instance)
                )
                detail = f"{instance.name} starts {work}, whose cancel {hearer.name} has heard"
                self.breach(Invariant.CANCELLED, detail, is_cut_off and Excuse.NO_REDIS)

    def _check_late_start(self, instance, work):
        is_late = instance.wall_clock() > work.occurrence.expires_at + _EXPIRY_PRECISION
        if is_late and not work.is_retry:
            runners = [each for each in instance.attempts if each.delivery.held.work is work]
            if not any(map(_may_be_second_run, runners)):
                self.breach(Invariant.NOT_LATE, f"{instance.name} starts {work}")

    def _check_expiry(self, instance, work):
        detail = f"{instance.name} reports {work} as expired"
        if instance.wall_clock() + _EXPIRY_PRECISION < work.occurrence.expires_at or work.is_retry:
            self.breach(Invariant.STARTED_STANDS, detail)
        elif work in self._starts:
            excuse = self._doubt(instance, work) or self._why_unrecorded(work)
            self.breach(Invariant.STARTED_STANDS, detail, excuse)

    def _why_unrecorded(self, work):
        """RabbitMQ marks each redelivery, so only on Kafka does a start need a claim record."""
        if self._world.scenario.broker != "kafka":
            return None
        if any(self.lacked_redis(each, since) for each, since in self._starts[work].items()):
            return Excuse.NO_REDIS
        ended_at = min((report.sent_at for report in work.finals), default=work.retried_at or inf)
        is_short = ended_at < self._last_starts[work] + HANDOVER_TIME
        return Excuse.UNMARKED if is_short else None

    def _check_rerun(self, instance, work):
        """Delivery is at least once, so whoever is given a reported work may run it again."""
        if work.finals and self._world.broker.is_with(work, instance.transport):
            self._reruns_by_right.add((instance, work))
        elif any(each.status is Status.COMPLETED for each in work.finals):
            doubt = self._unowned_starts[instance, work] = self._doubt(instance, work)
            detail = f"{instance.name} starts {work}, which is Completed"
            self.breach(Invariant.COMPLETED_STANDS, detail, doubt)

    def _check_record(self, instance, work, deed):
        """Only a success may be told against what Redis says, or what it said a moment ago."""
        for runner in instance.attempts:
            record = self._world.redis.records.get(runner.delivery.identity.key)
            if runner.delivery.held.work is not work or not record:
                continue
            if record.owner in work.receivers - {instance.name} and record.until > self._clock.now:
                detail = f"{instance.name} {deed} {work}, which {record.owner} has claimed"
                excuse = self._doubt(instance, work) or self._why_overtaken(runner, record.owner)
                self.breach(Invariant.EXCLUSIVE, detail, excuse)

    def _why_overtaken(self, runner, owner):
        """An instance that gets a redelivery without Redis does not wait out the handover time."""
        claim = runner.state.claim
        if claim.was_granted or self._clock.now >= claim.started_at + HANDOVER_TIME:
            return None
        other = next(each for each in self._world.instances if each.name == owner)
        return Excuse.NO_REDIS if self.lacked_redis(other, claim.started_at) else None

    def _check_statuses(self, work):
        success = next((each for each in work.finals if each.status is Status.COMPLETED), None)
        for report in work.finals if success else ():
            is_later = (
                report.arrived_at > success.arrived_at and report.status is not success.status
            )
            if is_later and report.is_stale:
                detail = f"{report.sender.name} has made {work} {report.status.name}"
                is_undone = report.had_lease and work.finals[-1].status is Status.COMPLETED
                excuse = Excuse.REPEATED if is_undone else self._excuse(report, success)
                self.breach(Invariant.COMPLETED_STANDS, detail, excuse)
        last = work.occurrence.last_report
        if last and last.work is work and last.status is Status.RUNNING:
            finals = [report for each in work.occurrence.works for report in each.finals]
            final = max(finals, key=lambda report: report.arrived_at, default=None)
            detail = f"{last.sender.name} has left {work} Running"
            is_rerun = (last.sender, work) in self._reruns_by_right
            excuse = Excuse.RERUN if is_rerun else final and self._excuse(last, final)
            excuse = excuse or self._why_unneeded(work)
            self.breach(Invariant.FINAL_STANDS, detail, excuse)

    def _excuse(self, late, final):
        work = late.work
        if late.arrived_at > late.sent_at + _ROUND_TRIP:
            return Excuse.HELD_UP
        if late.doubt:
            return late.doubt
        since = min(self._starts.get(work, {}).values(), default=0.0)
        holders = {final.sender, *self._starts.get(work, ())} - {late.sender}
        if any(self.lacked_redis(holder, since) for holder in holders):
            return Excuse.NO_REDIS
        if late.status is Status.RUNNING and any(holder.stopped_at for holder in holders):
            return Excuse.GONE
        return None

    def _doubt(self, instance, work):
        """Why an instance cannot know that a work has gone to another."""
        world, now = self._world, self._clock.now
        if EPOCH + world.redis.wiped_at >= work.dispatched_at:
            return Excuse.NO_REDIS
        if (instance, work) in self._unowned_claims:
            return Excuse.UNNOTICED
        runners = [each for each in instance.attempts if each.delivery.held.work is work]
        is_told = all(runner.delivery.is_lost for runner in runners)
        has_claimed = any(runner.state.claim.was_granted for runner in runners)
        lately = now - (SLOW_ANSWER if self.was_slow(instance, now - SLOW_ANSWER) else 0.0)
        if self.lacked_redis(instance, lately) and not (is_told and has_claimed):
            return Excuse.NO_REDIS
        is_deaf = instance.host.broker_link.down_until > 0 and not is_told
        if is_deaf and not has_claimed and not world.broker.is_with(work, instance.transport):
            return Excuse.UNNOTICED
        return None

    def _why_unprotected(self, owner, work):
        """Trouble that the owner's renewals have long outlived excuses nothing."""
        granted_until = self._world.redis.granted_until.get((owner.name, work.key), 0.0)
        renewed_at = granted_until - self._world.scenario.claim_timeout
        since = max(self._starts[work][owner], renewed_at - _TIME_TO_NOTICE_LOSS)
        if self.lacked_redis(owner, since) or self.was_slow(owner, since):
            return Excuse.NO_REDIS
        has_duplicate = any(
            each is not work and each.key == work.key for each in work.occurrence.works
        )
        if has_duplicate and (owner.name, work.key) in self._world.redis.refusals:
            return Excuse.SAME_KEY
        if (owner, work) in self._deaf_starts:  # A limit can delay the second start until it knows.
            return Excuse.UNNOTICED
        return Excuse.LEASE_LAPSED if owner.frozen_until > since else self._doubt(owner, work)

    def lacked_redis(self, instance, since):
        redis = instance.redis
        has_reconnected = instance.host.redis_link.down_until > 0 and redis.connected_at > 0
        return redis.is_away or (has_reconnected and redis.connected_at + _ROUND_TRIP > since)

    def was_slow(self, instance, since):
        slow_until = instance.host.redis_link.slow_until
        return slow_until > 0 and slow_until + SLOW_ANSWER > since

    def breach(self, invariant, detail, excuse=None):
        if not excuse:
            self._world.note("VIOLATION: {}", detail)
            self.violation = self.violation or Violation(invariant, detail)
        else:
            self.excused[invariant, excuse] = 1


def _may_be_second_run(runner):
    """A hop or a handover drops the broker's marks, so the header or the claim has to tell."""
    delivery, message = runner.delivery, runner.delivery.message
    is_marked = message.follows_attempt or (message.held_since and runner.state.claim.is_contested)
    return delivery.identity.may_be_duplicate or delivery.is_lost or is_marked
