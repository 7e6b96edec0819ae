"""All that a history depends on, drawn from a seed. Playing it involves no further chance."""

import random
from dataclasses import dataclass, replace
from enum import StrEnum
from math import inf
from typing import NamedTuple

TIMEOUT = 4
HOSTS = "ABC"


class Ending(StrEnum):
    SUCCEEDS = "succeeds"
    FAILS = "fails"
    FAILS_FOR_GOOD = "fails for good"
    DEFERS = "defers"
    HANGS = "hangs"
    KILLS_ITS_WORKER = "kills its worker"


class Run(NamedTuple):
    seconds: float
    ending: Ending
    called_after: float = 0.0
    """How long its process takes to call the handler."""
    stops_after: float = 0.02
    """How long it takes to stop when it is told to, unless it is killed."""


class Job(NamedTuple):
    at: float
    runs: tuple[Run, ...]
    """What the handler does at each start. The last one repeats."""
    is_workflow_step: bool = False
    """After its first failure, the scheduler sends it again under the same occurrence id."""
    expires_after: float = inf


class Kind(StrEnum):
    BROKER_LINK = "loses its link to the broker"
    REDIS_LINK = "loses its link to Redis"
    BOTH_LINKS = "loses both its links"
    SLOW_BROKER = "gets slow confirms"
    SLOW_REDIS = "gets slow answers from Redis"
    FREEZE = "is frozen"
    KILL = "is killed"
    DRAIN = "is drained"
    REBALANCE = "has to give up its waiting jobs"
    REDIS_LOSS = "Redis is down and loses its data"
    CANCEL = "is cancelled"
    NO_ANNOUNCEMENTS = "hears of no free place"
    NEW_CONNECTION = "replaces its connection to Redis"


class Fault(NamedTuple):
    at: float
    kind: Kind
    target: int
    """The number of a host, or of the job to cancel."""
    seconds: float
    noticed_after: float = 0.0
    """How long a worker takes a lost link for alive."""


class Host(NamedTuple):
    latency: float = 0.002
    skew: float = 0.0
    confirm_delay: float = 0.0


@dataclass(frozen=True)
class Scenario:
    broker: str
    jobs: tuple[Job, ...]
    faults: tuple[Fault, ...] = ()
    hosts: tuple[Host, ...] = (Host(), Host())
    slots: int = 1
    is_round_robin: bool = True
    """Otherwise RabbitMQ fills its first consumer before it turns to the next."""
    claim_timeout: float = 3
    has_redis: bool = True
    has_timestamps: bool = True
    has_hops: bool = False
    """Otherwise a retry waits in the worker on RabbitMQ, and in the retry topic on Kafka."""
    concurrency_limit: int | None = None
    rate_limit: int | None = None
    """Starts in a second."""
    has_named_limits: bool = False
    """Then a job gives one limit's place back while it waits for the other."""
    keeps_few: bool = False
    """An instance keeps so few held jobs that even a short line has to wait in the broker."""
    has_checkpoints: bool = False

    @property
    def has_limit(self):
        return bool(self.concurrency_limit or self.rate_limit)


_RUN_SECONDS = (0.01, 0.01, 0.2, 0.9, 1.5, 3, 3.8)
_ENDINGS = dict(zip(Ending, (10, 3, 5, 1, 2, 0.3), strict=True))
_EXPIRY_SECONDS = (0, 0.1, 0.6, 1.2, 2.5, 5)
_FAULT_SECONDS = (0.1, 0.7, 2.5, 5, 5, 9, 18)
_KINDS = dict(zip(Kind, (6, 2, 3, 2, 2, 4, 2, 2, 1, 1, 3, 0, 0), strict=True))
_KINDS_FOR_LIMITS = dict(zip(Kind, (2, 5, 1, 1, 3, 3, 2, 2, 1, 4, 3, 1, 2), strict=True))
_DEPLOYS_AND_DEATHS = {Kind.DRAIN: 3, Kind.KILL: 1, Kind.FREEZE: 1}
_SHARE_WITH_LIMITS = 0.07
_SHARE_SAVING = 0.1
_LIMITS = ((1, None), (1, None), (2, None), (None, 1), (None, 2), (1, 1), (2, 1), (3, 2))


def from_seed(seed):
    dice = random.Random(seed)
    jobs = tuple(_job(dice) for _ in range(dice.choice((1, 1, 2, 3))))
    hosts = tuple(
        Host(
            latency=dice.choice((0.001, 0.004, 0.03)),
            skew=dice.choice((0.0, 0.0, -0.45, 0.45)),
            confirm_delay=dice.choice((0.0, 0.0, 0.3)),
        )
        for _ in range(dice.choice((2, 2, 2, 3)))
    )
    faults = []
    for _ in range(dice.randint(1, 4)):
        faults.append(_fault(dice, jobs, len(hosts), faults, _KINDS))
    # Only Redis counts crashes, so without it such a job would come back for ever.
    needs_redis = any(run.ending is Ending.KILLS_ITS_WORKER for job in jobs for run in job.runs)
    scenario = Scenario(
        broker=dice.choice(("rabbitmq", "kafka")),
        jobs=jobs,
        faults=tuple(sorted(faults)),
        hosts=hosts,
        slots=dice.choice((1, 2)),
        is_round_robin=dice.random() < 0.5,
        claim_timeout=dice.choice((1.5, 3, 6)),
        has_redis=needs_redis or dice.random() > 0.02,
        has_hops=dice.random() < 0.6,
    )
    # Drawn last, so that a seed without an expiry, a limit or checkpoints keeps its history.
    scenario = replace(scenario, jobs=tuple(_with_expiry(dice, job) for job in jobs))
    scenario = _with_limits(dice, scenario) if dice.random() < _SHARE_WITH_LIMITS else scenario
    return _with_checkpoints(dice, scenario) if dice.random() < _SHARE_SAVING else scenario


def _with_checkpoints(dice, scenario):
    fault = _fault(dice, scenario.jobs, len(scenario.hosts), scenario.faults, _DEPLOYS_AND_DEATHS)
    faults = (*scenario.faults[: dice.randint(0, 3)], fault)
    return replace(scenario, faults=tuple(sorted(faults)), has_checkpoints=True)


def _with_limits(dice, scenario):
    more = (_with_expiry(dice, _job(dice)) for _ in range(dice.randint(2, 4)))
    jobs = tuple(_with_delays(dice, job) for job in (*scenario.jobs, *more))
    faults = []
    for _ in range(dice.randint(0, 4)):
        faults.append(_fault(dice, jobs, len(scenario.hosts), faults, _KINDS_FOR_LIMITS))
    concurrency_limit, rate_limit = dice.choice(_LIMITS)
    return replace(
        scenario,
        jobs=jobs,
        faults=tuple(sorted(faults)),
        has_redis=True,
        concurrency_limit=concurrency_limit,
        rate_limit=rate_limit,
        keeps_few=dice.random() < 0.5,
        has_named_limits=len(jobs) % 2 == 0,
    )


def _with_delays(dice, job):
    called_after, stops_after = dice.choice((0.0, 0.0, 0.3)), dice.choice((0.02, 2.5))
    runs = (run._replace(called_after=called_after, stops_after=stops_after) for run in job.runs)
    return job._replace(runs=tuple(runs))


def _with_expiry(dice, job):
    if job.is_workflow_step or dice.random() > 0.25:
        return job
    return job._replace(expires_after=dice.choice(_EXPIRY_SECONDS))


def _job(dice):
    def run(endings):
        return Run(dice.choice(_RUN_SECONDS), _pick(dice, endings))

    runs = (run(_ENDINGS), run(_ENDINGS), run(_ENDINGS | {Ending.DEFERS: 0}))
    is_workflow_step = dice.random() < 0.3
    if is_workflow_step and dice.random() < 0.5:  # Its repeat may then have the same key.
        runs = (Run(0.01, Ending.FAILS_FOR_GOOD), *runs[1:])
    return Job(round(dice.uniform(0.1, 1.5), 3), runs, is_workflow_step)


def _fault(dice, jobs, hosts, earlier, kinds):
    """Most races lie close to a job's start or end, or to those of another fault."""
    moments = [job.at + offset for job in jobs for offset in (0, job.runs[0].seconds)]
    moments += [fault.at + offset for fault in earlier for offset in (0, fault.seconds)]
    spread = dice.choice((0.02, 0.2, 1, 4))
    at = max(0.0, dice.choice(moments) + dice.uniform(-spread / 4, spread))
    kind = _pick(dice, kinds)
    target = dice.randrange(len(jobs)) if kind is Kind.CANCEL else dice.randrange(-1, hosts)
    noticed_after = dice.choice((0.0, 0.0, 0.5, 6))
    return Fault(round(at, 3), kind, max(target, 0), dice.choice(_FAULT_SECONDS), noticed_after)


def _pick(dice, weights):
    return dice.choices(list(weights), list(weights.values()))[0]
