"""Plays seeds, and turns a failing one into the smallest history that fails in the same way."""

from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import groupby
from math import inf

from tests.simulation.scenario import Ending, Host, Kind, Run, from_seed
from tests.simulation.world import World

_MOST_LINES = 100


@dataclass
class Tally:
    violations: dict = field(default_factory=dict)
    """The invariant that each failing seed breaks."""
    excused: Counter = field(default_factory=Counter)
    reruns: int = 0
    with_limits: int = 0
    with_checkpoints: int = 0

    def add(self, other):
        self.violations |= other.violations
        self.excused += other.excused
        self.reruns += other.reruns
        self.with_limits += other.with_limits
        self.with_checkpoints += other.with_checkpoints


def tally(seeds):
    total = Tally()
    for seed in seeds:
        scenario = from_seed(seed)
        try:
            judge = play(scenario).judge
        except Exception as error:
            error.add_note(f"Raised in the history of seed {seed}.")
            raise
        violations = {seed: judge.violation.invariant} if judge.violation else {}
        features = scenario.has_limit, scenario.has_checkpoints
        total.add(Tally(violations, judge.excused, judge.reruns, *features))
    return total


def play(scenario):
    world = World(scenario)
    world.play()
    return world


def explain(seed):
    world = shrink(play(from_seed(seed)))
    scenario = world.scenario
    lines = [
        f"Seed {seed} breaks the rule that {world.judge.violation}.",
        f"{scenario.broker}, slots={scenario.slots}, claim_timeout={scenario.claim_timeout}, "
        f"is_round_robin={scenario.is_round_robin}, has_redis={scenario.has_redis}, "
        f"has_hops={scenario.has_hops}",
        f"concurrency_limit={scenario.concurrency_limit}, rate_limit={scenario.rate_limit}, "
        f"has_named_limits={scenario.has_named_limits}, keeps_few={scenario.keeps_few}, "
        f"has_checkpoints={scenario.has_checkpoints}",
        *(f"{host.name}: {each}" for host, each in zip(world.hosts, scenario.hosts, strict=True)),
    ]
    for occurrence in world.scheduler.occurrences:
        runs = occurrence.job.runs[: occurrence.starts]
        story = ", then ".join(f"{run.ending} after {run.seconds} s" for run in runs)
        life = occurrence.job.expires_after
        expiry = f" (expires after {life} s)" if life < inf else ""
        lines.append(f"{occurrence.id}: {story or 'never starts'}{expiry}")
    events = [(at, text.format(*values)) for at, (text, *values) in world.history]
    for text, repeats in groupby(events, key=lambda event: event[1]):
        first, *later = (at for at, _ in repeats)
        lines.append(f"{first:8.3f}  {text}" + (f" (again until {later[-1]:.3f})" if later else ""))
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES - 20 : -20] = ["     ..."]
    return "\n".join(lines)


def shrink(world):
    for scenario in _simpler(world.scenario):
        simpler = play(scenario)
        violation = simpler.judge.violation
        if violation and violation.invariant is world.judge.violation.invariant:
            return shrink(simpler)
    return world


def _simpler(scenario):
    jobs, faults, hosts = scenario.jobs, scenario.faults, scenario.hosts
    for index in range(len(faults)):
        yield replace(scenario, faults=_swap(faults, index))
    for index in range(len(jobs)) if len(jobs) > 1 else ():
        kept = _without_target(faults, index, is_job=True)
        yield replace(scenario, jobs=_swap(jobs, index), faults=kept)
    for plain in ({"concurrency_limit": None}, {"rate_limit": None}, {"keeps_few": False}):
        if (simpler := replace(scenario, **plain)) != scenario:
            yield simpler
    if len(hosts) > 2:
        yield replace(scenario, hosts=hosts[:2], faults=_without_target(faults, 2, is_job=False))
    for index, host in enumerate(hosts):
        if host != Host():
            yield replace(scenario, hosts=_swap(hosts, index, Host()))
    for index, job in enumerate(jobs):
        ordinary = job._replace(is_workflow_step=False, expires_after=inf)
        for plain in (ordinary, *_with_plainer_runs(job)):
            if plain != job:
                yield replace(scenario, jobs=_swap(jobs, index, plain))
    for index, fault in enumerate(faults):
        shorter = fault._replace(seconds=round(max(fault.seconds / 2, 0.1), 1))
        for plain in (shorter, fault._replace(noticed_after=0.0)):
            if plain != fault:
                yield replace(scenario, faults=_swap(faults, index, plain))


def _with_plainer_runs(job):
    for index in range(len(job.runs)):
        yield job._replace(runs=_swap(job.runs, index, Run(0.2, Ending.SUCCEEDS)))


def _without_target(faults, target, *, is_job):
    kept = []
    for fault in faults:
        if (fault.kind is Kind.CANCEL) != is_job or fault.target < target:
            kept.append(fault)
        elif fault.target > target:
            kept.append(fault._replace(target=fault.target - 1))
    return tuple(kept)


def _swap(items, index, *new):
    return (*items[:index], *new, *items[index + 1 :])
