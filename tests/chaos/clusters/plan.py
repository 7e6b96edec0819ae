"""The faults that suit each cluster, spread over a steady load."""

import random
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from tests.chaos.clusters import faults
from tests.chaos.clusters.brokers import ClusteredKafka, ClusteredRabbitMQ
from tests.chaos.faults import kill_a_worker, roll_the_workers
from tests.chaos.plan import JOBS_PER_SECOND, SORTS, Plan, draw_jobs
from tests.support.redis_clusters import RedisCluster, SentinelGroup

_CALM = SORTS["Long"].seconds[1]
"""Seconds between faults, in which the runs that one fault has had redelivered come to an end.

A Redis failover before then would be a second fault at once, and may cost claims.
"""


class Strike(NamedTuple):
    fault: Callable
    seconds: float
    """About how long it takes on an idle machine. If it takes longer, the jobs wait."""


class Cluster(NamedTuple):
    make: Callable
    strikes: tuple[Strike, ...]


_ON_WORKERS = (Strike(kill_a_worker, 5), Strike(roll_the_workers, 5))
BROKERS = {
    "rabbitmq": Cluster(
        ClusteredRabbitMQ,
        (
            Strike(faults.roll_the_broker, 30),
            Strike(faults.kill_the_leader_of_jobs, 12),
            Strike(faults.kill_the_leader_of_jobs, 12),
            Strike(faults.drain_the_leader_of_jobs, 6),
        ),
    ),
    "kafka": Cluster(
        ClusteredKafka,
        (
            Strike(faults.roll_the_broker, 30),
            Strike(faults.kill_the_leader_of_jobs, 14),
            Strike(faults.kill_the_group_coordinator, 14),
            Strike(faults.move_the_leader_of_jobs, 10),
        ),
    ),
}
REDISES = {
    "sentinel": Cluster(
        SentinelGroup,
        (
            Strike(faults.roll_redis, 20),
            Strike(faults.kill_the_redis_master, 5),
            Strike(faults.fail_over_redis, 12),
        ),
    ),
    "cluster": Cluster(
        partial(RedisCluster, shards=3, replicas=1),
        (
            Strike(faults.roll_redis, 15),
            Strike(faults.kill_the_redis_master, 5),
            Strike(faults.fail_over_redis, 3),
            Strike(faults.reshard_redis, 1),
        ),
    ),
}


def strikes_on(broker, redis):
    return [*_ON_WORKERS, *BROKERS[broker].strikes, *REDISES[redis].strikes]


def make_plan(seed, job_count, strikes):
    """The faults decide how long a run takes, so fewer jobs make for a lighter load."""
    dice = random.Random(seed)
    jobs, strikes = draw_jobs(dice, job_count), dice.sample(strikes, len(strikes))
    per_second = job_count / (_CALM + sum(strike.seconds + _CALM for strike in strikes))
    faults_by_number, second = {}, _CALM
    for strike in strikes:
        faults_by_number[int(second * per_second)] = strike.fault
        second += strike.seconds + _CALM
    return Plan(jobs, faults_by_number, min(per_second, JOBS_PER_SECOND), int(_CALM * per_second))
