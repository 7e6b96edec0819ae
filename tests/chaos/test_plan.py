import itertools

import pytest

from tests.chaos import faults
from tests.chaos.clusters import plan as clusters
from tests.chaos.plan import SORTS, make_plan


def test_the_seed_decides_the_plan():
    assert make_plan(1, 600) == make_plan(1, 600)
    assert make_plan(1, 600) != make_plan(2, 600)


def test_a_short_plan_has_every_sort_of_job_and_every_basic_fault():
    plan = make_plan(1, 600)

    assert {job.name for job in plan.jobs} == set(SORTS)
    assert set(plan.faults.values()) == set(faults.BASIC)


def test_a_full_plan_has_every_fault():
    assert set(make_plan(1, 10_000).faults.values()) == {*faults.BASIC, *faults.SLOW}


@pytest.mark.parametrize("job_count", [100, 10_000])
@pytest.mark.parametrize("redis", clusters.REDISES)
@pytest.mark.parametrize("broker", clusters.BROKERS)
def test_a_plan_for_clusters_has_every_fault_with_jobs_between_them(broker, redis, job_count):
    strikes = clusters.strikes_on(broker, redis)

    plan = clusters.make_plan(1, job_count, strikes)

    gaps = [after - before for before, after in itertools.pairwise([0, *plan.faults, job_count])]
    assert len(plan.faults) == len(strikes)
    assert min(gaps) >= plan.jobs_between_faults > 0
