"""What must hold for jobs that save checkpoints, and what excuses a breach.

That a handover spends no retry is part of the limits' rule that only a failure does.
"""

from dataclasses import dataclass, field
from enum import StrEnum

from milvaion_worker.protocol.outcomes import Interrupted
from tests.simulation.invariants import Excuse

_TIME_TO_LOAD = 0.5


class CheckpointInvariant(StrEnum):
    OWN = "a run resumes only from its own checkpoints"
    LATEST = "an attempt resumes from the last checkpoint, or after a kill from the last stored"
    FENCED = "an instance that has lost the job does not overwrite its checkpoint"
    GONE = "no checkpoint outlasts its run"


class CheckpointExcuse(StrEnum):
    TWICE = "a message ran again after its attempt had ended, or beside it"
    UNCLAIMED = "the saver stood still or was slow, and so had no valid claim"
    STOPPED = "the instance that ended the run was stopped, so the record is left to expire"
    LOST = "the instance that ended the run had lost its message, which could be running elsewhere"


@dataclass(eq=False)
class Run:
    instance: object
    work: object
    at: float
    resumed: str
    saved: list[str] = field(default_factory=list)
    stored: str = ""
    outcome: object = None

    @property
    def dispatch(self):
        return self.work.occurrence, self.work.dispatched_at

    @property
    def acceptable(self):
        """What the next attempt may find."""
        texts = [self.resumed, *self.saved]
        if (self.outcome and self.instance.stopped_at is None) or self.instance.has_drained:
            return texts[-1:]
        return texts[texts.index(self.stored) :] if self.stored else texts


class CheckpointJudge:
    def __init__(self, world):
        self._world = world
        self._breach = world.judge.breach
        self._runs = []
        self._savers = {}
        self._losses = set()

    def on_start(self, instance, work, resumed):
        run = Run(instance, work, self._world.clock.now, resumed)
        earlier = self._runs_of(run)
        self._runs.append(run)
        detail = f"{work} resumes from {resumed or 'nothing'} on {instance.name}"
        if resumed and (saver := self._savers[resumed]).dispatch != run.dispatch:
            self._breach(CheckpointInvariant.OWN, detail, self._why_mixed(saver))
        elif earlier and resumed not in earlier[-1].acceptable:
            excuse = self._why_mixed(run) or self._why_repeated(run)
            excuse = excuse or self._why_unstored(earlier[-1]) or self._why_unread(run)
            self._breach(CheckpointInvariant.LATEST, detail, excuse)
        return run

    def save(self, run):
        """The text of its next checkpoint."""
        text = f'"{run.work} {self._runs.index(run)}.{len(run.saved)}"'
        run.saved.append(text)
        self._savers[text] = run
        return text

    def on_change(self, instance, before, after):
        """Of the value in a record. A run that resumes writes its predecessor's value again."""
        if after == before or not (saver := self._savers.get(after)):
            return
        saver.stored = after
        writer = next(
            run
            for run in reversed(self._runs)
            if run.instance is instance and after in (run.resumed, *run.saved)
        )
        replaced = self._savers.get(before)
        is_older = replaced and self._runs.index(writer) < self._runs.index(replaced)
        if is_older and writer.dispatch == replaced.dispatch:
            detail = f"{instance.name} replaces {before} with {after}"
            is_later_attempt = writer.work is not replaced.work
            excuse = self._why_wiped(writer) or self._why_mixed(writer)
            excuse = excuse or (is_later_attempt and self._why_repeated(writer))
            self._breach(CheckpointInvariant.FENCED, detail, excuse)

    def on_loss(self, instance, work):
        self._losses.add((instance, work))

    def on_end(self):
        for record in self._world.redis.shared.records.values():
            if saver := self._savers.get(getattr(record, "value", "")):
                finals = saver.work.occurrence.finals
                is_stopped = any(map(self._was_stopped_too_soon, finals))
                later = [run.instance for run in self._runs_of(saver) if run.at > saver.at]
                owners = [*later, *(report.sender for report in finals)]
                excuse = self._why_repeated(saver) or self._why_cut_off(owners, saver.at)
                excuse = excuse or (is_stopped and CheckpointExcuse.STOPPED)
                is_lost = any((each.sender, each.work) in self._losses for each in finals)
                excuse = excuse or (is_lost and CheckpointExcuse.LOST)
                self._breach(CheckpointInvariant.GONE, f"{record.value} is left", excuse)

    def _runs_of(self, run):
        return [each for each in self._runs if each.dispatch == run.dispatch]

    def _why_mixed(self, run):
        firsts = [work.key for work in run.work.occurrence.works if not work.is_retry]
        return len(set(firsts)) < len(firsts) and Excuse.SAME_KEY

    def _why_repeated(self, run):
        runs = self._runs_of(run)
        is_repeated = any(
            first.work is second.work and not _was_cut_short(first)
            for number, first in enumerate(runs)
            for second in runs[number + 1 :]
        )
        return is_repeated and CheckpointExcuse.TWICE

    def _why_unstored(self, run):
        instance, judge = run.instance, self._world.judge
        was_slow = judge.was_slow(instance, run.at) or instance.frozen_until > run.at
        excuse = self._why_wiped(run) or self._why_cut_off([instance], run.at)
        return excuse or (was_slow and CheckpointExcuse.UNCLAIMED)

    def _why_unread(self, run):
        return self._why_cut_off([run.instance], run.at - _TIME_TO_LOAD)

    def _why_cut_off(self, instances, since):
        lacked_redis = self._world.judge.lacked_redis
        return any(lacked_redis(each, since) for each in instances) and Excuse.NO_REDIS

    def _why_wiped(self, run):
        return self._world.redis.wiped_at >= run.at and Excuse.NO_REDIS

    def _was_stopped_too_soon(self, report):
        """A drain waits for the last requests, unless Redis is slow."""
        sender = report.sender
        has_waited = sender.has_drained and not self._world.judge.was_slow(sender, report.sent_at)
        return sender.stopped_at is not None and not has_waited


def _was_cut_short(run):
    is_killed = not run.outcome and run.instance.stopped_at is not None
    return is_killed or isinstance(run.outcome, Interrupted)
