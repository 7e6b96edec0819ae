"""Jobs with limits, in the histories that seeds meet rarely or never."""

from itertools import product

import pytest

from milvaion_worker.protocol.outcomes import Status
from tests.simulation import faults
from tests.simulation.limit_invariants import LimitExcuse, LimitInvariant
from tests.simulation.scenario import Ending, Fault, Host, Job, Kind, Run
from tests.simulation.test_scenarios import SUCCESS, endings, play_cleanly

LONG = Run(3.8, Ending.SUCCEEDS)
on_each_broker = pytest.mark.parametrize("broker", ["rabbitmq", "kafka"])


def times_of(world, words):
    return [at for at, (text, *values) in world.history if words in text.format(*values)]


@on_each_broker
def test_a_line_that_waits_in_the_broker_runs_each_job_once(broker):
    jobs = (Job(9, (LONG,)), *(Job(9.1, (SUCCESS,)),) * 6)

    world = play_cleanly(broker, jobs, has_hops=True, concurrency_limit=1, keeps_few=True)

    assert times_of(world, "x-not-before")
    assert endings(world) == [([Status.COMPLETED], 1)] * 7


@pytest.mark.parametrize(
    ("broker", "kind"),
    [
        *product(["rabbitmq", "kafka"], [Kind.DRAIN, Kind.KILL, Kind.BROKER_LINK]),
        ("kafka", Kind.REBALANCE),
    ],
)
def test_a_held_job_that_moves_to_another_instance_keeps_its_turn_and_says_why_once(broker, kind):
    early = [Job(9 + number / 100, (SUCCESS,)) for number in range(30)]
    late = Job(9.7, (SUCCESS,))

    world = play_cleanly(broker, (*early, late), (Fault(9.6, kind, 0, 9),), rate_limit=1)

    assert len(times_of(world, "receives")) > 31
    assert times_of(world, "starts job31") == times_of(world, "starts")[-1:]
    assert [len(times_of(world, f"why job{number} is")) for number in range(2, 32)] == [1] * 30


@pytest.mark.parametrize(
    "setting",
    [
        {"hosts": (Host(skew=0.45), Host(skew=-0.45))},
        {"concurrency_limit": 2},
        {"concurrency_limit": 2, "has_named_limits": True},
    ],
    ids=["clocks that differ", "two limits", "two named limits"],
)
def test_a_rebalance_makes_no_job_say_why_again(setting):
    jobs = tuple(Job(9 + number / 100, (SUCCESS,)) for number in range(12))

    world = play_cleanly(
        "kafka", jobs, (Fault(9.6, Kind.REBALANCE, 0, 0),), rate_limit=1, **setting
    )

    assert [len(times_of(world, f"why job{number} is")) for number in range(2, 13)] == [1] * 11


@on_each_broker
def test_a_thawed_instance_does_not_fill_the_line_with_jobs_that_have_run_elsewhere(broker):
    """Those would make later jobs wait in the broker for turns that nobody takes."""
    quick = (Run(0.01, Ending.SUCCEEDS),)
    jobs, freeze = (*[Job(9, quick)] * 100, *[Job(45, quick)] * 150), Fault(9.5, Kind.FREEZE, 0, 30)

    world = play_cleanly(broker, jobs, (freeze,), slots=2, has_hops=True, rate_limit=5)

    starts = [at for at in times_of(world, "starts") if at > 45]
    assert (len(starts) - 5) / (starts[-1] - starts[0]) >= 0.9 * 5


@pytest.mark.parametrize("milliseconds", range(10_835, 10_960, 20))
def test_a_job_that_has_moved_needs_both_its_places_although_an_answer_is_lost(milliseconds):
    jobs = (Job(9, (SUCCESS,)), *(Job(9.3 + n / 20, (Run(3, Ending.SUCCEEDS),)) for n in range(6)))
    troubles = (
        Fault(9.7, Kind.REBALANCE, 0, 0),
        Fault(milliseconds / 1000, Kind.REDIS_LINK, 0, 0.1),
    )
    limits = {"concurrency_limit": 2, "rate_limit": 1, "has_named_limits": True}

    world = play_cleanly(
        "kafka", jobs, troubles, (Host(0.01),) * 2, slots=3, claim_timeout=1.5, **limits
    )

    assert [statuses for statuses, _ in endings(world)] == [[Status.COMPLETED]] * 7


@on_each_broker
@pytest.mark.parametrize("others_latency", [0.001, 0.03])
@pytest.mark.parametrize("milliseconds", range(11_000, 11_120, 20))
def test_a_job_that_a_drain_passes_on_while_it_asks_for_a_place_still_says_why(
    broker, others_latency, milliseconds
):
    jobs = (*[Job(9, (SUCCESS,))] * 14, *[Job(11, (SUCCESS,))] * 2)
    drain = Fault(milliseconds / 1000, Kind.DRAIN, 0, 0)

    world = play_cleanly(broker, jobs, (drain,), (Host(0.03), Host(others_latency)), rate_limit=1)

    assert [len(times_of(world, f"why job{number} is")) for number in (15, 16)] == [1, 1]


@on_each_broker
def test_a_job_that_is_slow_to_stop_is_killed_before_its_place_goes_to_another(broker):
    jobs = (Job(9, (Run(3.8, Ending.HANGS, stops_after=9), SUCCESS)), Job(9.1, (SUCCESS,)))
    cut = Fault(9.2, Kind.REDIS_LINK, 0, 9)

    world = play_cleanly(broker, jobs, (cut,), concurrency_limit=1)

    assert times_of(world, "kills a job")
    assert endings(world) == [([Status.COMPLETED], 2), ([Status.COMPLETED], 1)]
    assert not any(work.is_retry for work in world.scheduler.works.values())


@pytest.mark.parametrize("milliseconds", range(1031, 1040, 2))
def test_jobs_with_two_limits_do_not_trade_their_places_for_ever(milliseconds):
    """With about this length, a place of each limit comes free at once, each for another job."""
    jobs = (Job(1, (SUCCESS,)), *[Job(1, (Run(milliseconds / 1000, Ending.SUCCEEDS),))] * 4)
    limits = {"concurrency_limit": 1, "rate_limit": 1, "has_named_limits": True}

    world = play_cleanly("rabbitmq", jobs, hosts=(Host(),), slots=2, **limits)

    assert endings(world) == [([Status.COMPLETED], 1)] * 5


def test_a_job_whose_data_lacks_the_key_of_its_limit_fails_without_a_start(monkeypatch):
    faults.data_lacks_the_key_of_its_limit(monkeypatch)

    world = play_cleanly("rabbitmq", (Job(0.1, (SUCCESS,)),), concurrency_limit=1)

    assert endings(world) == [([Status.FAILED], 0)]


def test_an_instance_that_starts_just_after_redis_lost_its_data_cannot_count_a_running_job():
    jobs = (Job(9, (LONG,)), Job(9.6, (SUCCESS,)), Job(9.6, (SUCCESS,)))
    troubles = (
        Fault(8, Kind.KILL, 1, 1.5),
        Fault(9.2, Kind.REDIS_LOSS, 0, 0.1),
        Fault(9.3, Kind.REDIS_LINK, 0, 1),
    )

    world = play_cleanly("rabbitmq", jobs, troubles, concurrency_limit=1)

    assert (LimitInvariant.CONCURRENCY, LimitExcuse.UNSEEN_LOSS) in world.judge.excused


@on_each_broker
def test_a_job_that_expired_while_redis_was_away_does_not_start_when_it_is_back(broker):
    job, cut = Job(9.1, (SUCCESS,), expires_after=2.5), Fault(9, Kind.REDIS_LINK, 0, 4)

    world = play_cleanly(
        broker, (job,), (cut,), (Host(),), has_hops=True, claim_timeout=1.5, rate_limit=1
    )

    assert endings(world) == [([Status.CANCELLED], 0)]


@pytest.mark.parametrize("latency", [0.002, 0.03])
def test_a_job_without_a_slot_yields_its_place_to_one_on_an_idle_instance(latency):
    jobs = (Job(9, (LONG,)), Job(9.1, (LONG,)), Job(9.2, (SUCCESS,)))
    hosts = (Host(), Host(latency))

    world = play_cleanly("kafka", jobs, hosts=hosts, claim_timeout=1.5, concurrency_limit=2)

    assert times_of(world, "B1 starts job3")[0] < 10


def test_every_job_without_a_slot_yields_its_place_and_not_only_the_first_in_line():
    """A runs the first job, and the two that wait for its slot have both places of the rate."""
    jobs = (
        Job(1.169, (SUCCESS,)),
        Job(0.623, (Run(0.01, Ending.HANGS),)),
        Job(0.809, (SUCCESS,)),
        Job(0.816, (Run(0.2, Ending.FAILS), SUCCESS)),
    )

    world = play_cleanly("rabbitmq", jobs, is_round_robin=False, claim_timeout=1.5, rate_limit=2)

    assert times_of(world, "B1 starts job4.2")[0] < times_of(world, "A1 ends job2.1")[0]


def test_a_postponed_copy_sends_no_heartbeat_after_its_job_has_ended_elsewhere():
    """A thaws, and postpones the last job before it learns that B has run it."""
    too_long = Run(3.8, Ending.SUCCEEDS, called_after=0.3)
    jobs = (Job(0.164, (SUCCESS,)), Job(1.059, (SUCCESS,)), Job(1.454, (too_long,)))
    troubles = (Fault(1.067, Kind.REDIS_LINK, 0, 5), Fault(5.357, Kind.FREEZE, 0, 9))
    hosts = (Host(0.03, 0.45, 0.3), Host(0.004, -0.45, 0.3))

    world = play_cleanly("kafka", jobs, troubles, hosts, slots=2, claim_timeout=6, rate_limit=1)

    assert world.scheduler.occurrences[2].last_report.status is Status.TIMED_OUT
