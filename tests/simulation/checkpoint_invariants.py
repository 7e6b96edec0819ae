"""What must hold for jobs that save checkpoints, and what excuses a breach.

That a handover spends no retry is part of the limits' rule that only a failure does.
"""

from dataclasses import dataclass, field
from enum import StrEnum

from milvaion_worker.protocol.outcomes import Interrupted
from tests.simulation.invariants import Excuse
from tests.simulation.scenario import Kind

_REDIS_FAULTS = (Kind.REDIS_LINK, Kind.BOTH_LINKS, Kind.REDIS_LOSS)


class CheckpointInvariant(StrEnum):
    OWN = "a run resumes only from its own checkpoints"
    LATEST = "an attempt resumes from the last checkpoint, or after a kill from the last stored"
    FENCED = "an instance that has lost the job does not overwrite its checkpoint"
    GONE = "no checkpoint outlasts its run"


class CheckpointExcuse(StrEnum):
    TWICE = "a message ran again after its attempt had ended, or beside it"
    UNCLAIMED = "the saver stood still or was slow, and so had no valid claim"
    STOPPED = "the instance that ended the run was stopped, so the record is left to expire"


@dataclass(eq=False)
class Run:
    instance: object
    work: object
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
        self._kinds = {fault.kind for fault in world.scenario.faults}

    def on_start(self, instance, work, resumed):
        run = Run(instance, work, resumed)
        earlier = [each for each in self._runs if each.dispatch == run.dispatch]
        self._runs.append(run)
        detail = f"{work} resumes from {resumed or 'nothing'} on {instance.name}"
        if resumed and (saver := self._savers[resumed]).dispatch != run.dispatch:
            self._breach(CheckpointInvariant.OWN, detail, self._why_mixed(saver))
        elif earlier and resumed not in earlier[-1].acceptable:
            excuse = self._why_mixed(run) or self._why_repeated(run) or self._why_unstored(earlier)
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
        if is_older and writer.work is replaced.work:
            detail = f"{instance.name} replaces {before} with {after}"
            self._breach(CheckpointInvariant.FENCED, detail, self._why_no_redis())

    def on_end(self):
        for record in self._world.redis.shared.records.values():
            if saver := self._savers.get(getattr(record, "value", "")):
                enders = (report.sender for report in saver.work.occurrence.finals)
                is_stopped = any(each.stopped_at is not None for each in enders)
                excuse = self._why_repeated(saver) or self._why_no_redis()
                excuse = excuse or (is_stopped and CheckpointExcuse.STOPPED)
                self._breach(CheckpointInvariant.GONE, f"{record.value} is left", excuse)

    def _why_mixed(self, run):
        firsts = [work.key for work in run.work.occurrence.works if not work.is_retry]
        return len(set(firsts)) < len(firsts) and Excuse.SAME_KEY

    def _why_repeated(self, run):
        runs = [each for each in self._runs if each.dispatch == run.dispatch]
        is_repeated = any(
            first.work is second.work and not _was_cut_short(first)
            for number, first in enumerate(runs)
            for second in runs[number + 1 :]
        )
        return is_repeated and CheckpointExcuse.TWICE

    def _why_unstored(self, earlier):
        was_slow = Kind.SLOW_REDIS in self._kinds or earlier[-1].instance.frozen_until
        return self._why_no_redis() or (was_slow and CheckpointExcuse.UNCLAIMED)

    def _why_no_redis(self):
        is_troubled = self._kinds.intersection(_REDIS_FAULTS) or not self._world.scenario.has_redis
        return is_troubled and Excuse.NO_REDIS


def _was_cut_short(run):
    is_killed = not run.outcome and run.instance.stopped_at is not None
    return is_killed or isinstance(run.outcome, Interrupted)
