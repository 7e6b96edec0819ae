"""Races that take too many seeds to meet by chance, each with the history that it must have."""

import pytest

from milvaion_worker.protocol.outcomes import Status
from tests.simulation.histories import play
from tests.simulation.scenario import Ending, Fault, Host, Job, Kind, Run, Scenario

SUCCESS = Run(0.2, Ending.SUCCEEDS)


def play_cleanly(*args, **kwargs):
    world = play(Scenario(*args, **kwargs))
    assert world.judge.violation is None
    return world


def endings(world):
    """The final statuses of each job, and how often it started."""
    return [
        ([report.status for work in each.works for report in work.finals], each.starts)
        for each in world.scheduler.occurrences
    ]


def test_a_thawed_worker_drops_its_failure_although_the_other_run_left_no_record():
    job = Job(1.2, (Run(0.02, Ending.FAILS_FOR_GOOD), SUCCESS))

    world = play_cleanly("rabbitmq", (job,), (Fault(1.215, Kind.FREEZE, 0, 9),))

    assert endings(world) == [([Status.COMPLETED], 2)]


def test_a_thawed_worker_does_not_cancel_a_job_that_another_has_completed():
    faults = (Fault(0.98, Kind.FREEZE, 0, 18), Fault(19.1, Kind.CANCEL, 0, 0))

    world = play_cleanly("kafka", (Job(0.96, (SUCCESS,)), Job(21, (SUCCESS,))), faults)

    assert endings(world)[0] == ([Status.COMPLETED], 1)


def test_a_job_that_waited_while_redis_was_away_does_not_start_beside_a_live_lease():
    jobs = (Job(1, (SUCCESS,)), Job(0.3, (Run(3, Ending.HANGS),)), Job(0.8, (SUCCESS,)))
    faults = (Fault(0.88, Kind.REDIS_LINK, 0, 5, 6), Fault(0.99, Kind.BROKER_LINK, 1, 9, 6))

    world = play_cleanly("kafka", jobs, faults)

    assert endings(world)[2] == ([Status.COMPLETED], 1)


def test_a_long_job_is_heard_of_again_after_both_servers_restarted_empty():
    faults = (Fault(0.5, Kind.REDIS_LOSS, 0, 1.3), Fault(0.5, Kind.BROKER_LINK, 0, 2))
    job = Job(0.1, (Run(3.8, Ending.FAILS_FOR_GOOD),))

    world = play_cleanly("rabbitmq", (job,), faults, hosts=(Host(),), claim_timeout=1.5)

    (work,) = world.scheduler.works.values()
    assert any(each.status is Status.RUNNING and each.sent_at > 2.5 for each in work.statuses)
    assert endings(world) == [([Status.FAILED], 1)]


@pytest.mark.parametrize("broker", ["rabbitmq", "kafka"])
@pytest.mark.parametrize("neighbour", [Ending.SUCCEEDS, Ending.KILLS_ITS_WORKER])
@pytest.mark.parametrize("seconds", [0.01, 0.2])
def test_a_job_that_kills_its_worker_at_once_is_failed_whatever_runs_before_it(
    broker, neighbour, seconds
):
    jobs = (Job(0.1, (Run(seconds, neighbour),)), Job(0.1, (Run(0.01, Ending.KILLS_ITS_WORKER),)))

    world = play_cleanly(broker, jobs, hosts=(Host(0.03), Host(0.03)), is_round_robin=False)

    first = Status.COMPLETED if neighbour is Ending.SUCCEEDS else Status.FAILED
    assert [statuses[-1] for statuses, _ in endings(world)] == [first, Status.FAILED]


def test_a_cancel_that_is_saved_late_reaches_an_instance_that_started_meanwhile():
    faults = (
        Fault(0.1, Kind.KILL, 0, 1),
        Fault(0.2, Kind.FREEZE, 1, 3),
        Fault(0.3, Kind.CANCEL, 0, 0),
        Fault(4, Kind.DRAIN, 1, 18),
    )

    world = play_cleanly("rabbitmq", (Job(9, (SUCCESS,)),), faults)

    assert endings(world) == [([Status.CANCELLED], 0)]


def test_the_repeat_of_a_workflow_step_keeps_its_claim_after_it_waited_for_its_predecessor():
    step = Job(0.1, (Run(0.01, Ending.FAILS_FOR_GOOD), Run(3.8, Ending.SUCCEEDS)), True)
    hosts = (Host(confirm_delay=0.3), Host())

    world = play_cleanly(
        "rabbitmq", (step,), (Fault(1, Kind.BROKER_LINK, 0, 9),), hosts, is_round_robin=False
    )

    assert endings(world) == [([Status.FAILED, Status.COMPLETED], 2)]


@pytest.mark.parametrize(
    "hiccup", [Fault(0.12, Kind.FREEZE, 0, 0.9), Fault(0.12, Kind.REDIS_LINK, 0, 0.7)]
)
def test_a_claim_that_was_written_late_still_holds_when_the_link_is_cut_later(hiccup):
    job = Job(0.1, (Run(3.8, Ending.FAILS_FOR_GOOD),))

    world = play_cleanly("rabbitmq", (job,), (hiccup, Fault(3.4, Kind.BROKER_LINK, 0, 2)))

    assert endings(world) == [([Status.FAILED], 1)]


@pytest.mark.parametrize("broker", ["rabbitmq", "kafka"])
def test_a_retry_that_an_outage_of_both_servers_interrupts_is_published_once(broker):
    job = Job(1.2, (Run(0.2, Ending.FAILS), SUCCESS))
    retried_at = {"rabbitmq": 2.9, "kafka": 1.4}[broker]
    faults = (Fault(retried_at, Kind.BOTH_LINKS, 0, 6, noticed_after=0.5),)

    world = play_cleanly(broker, (job,), faults, hosts=(Host(),))

    assert [work.is_retry for work in world.scheduler.works.values()] == [False, True]
    assert endings(world) == [([Status.COMPLETED], 2)]


def test_a_confirmed_failure_is_not_sent_again_when_an_outage_interrupts_its_dead_letter():
    job = Job(0.1, (Run(3, Ending.FAILS_FOR_GOOD),))
    faults = (Fault(3.107, Kind.BOTH_LINKS, 0, 6),)

    world = play_cleanly("rabbitmq", (job,), faults, hosts=(Host(),))

    assert endings(world) == [([Status.FAILED], 1)]
    assert all(work.has_dead_letter for work in world.scheduler.works.values())


def test_a_redelivery_without_a_timestamp_joins_the_run_on_its_instance():
    job = Job(0.1, (Run(1.5, Ending.FAILS_FOR_GOOD),))
    faults = (Fault(0.5, Kind.BROKER_LINK, 0, 0.1),)

    world = play_cleanly("rabbitmq", (job,), faults, hosts=(Host(),), has_timestamps=False)

    assert endings(world) == [([Status.FAILED], 1)]


def test_a_late_completed_is_sent_again_if_a_second_run_fails_just_after_it():
    job = Job(0.324, (Run(3.8, Ending.SUCCEEDS), Run(3, Ending.FAILS_FOR_GOOD)))
    others = (Job(1.488, (SUCCESS,)), Job(0.555, (SUCCESS,)))
    faults = (Fault(4.145, Kind.BROKER_LINK, 0, 18),)
    hosts = (Host(latency=0.03), Host(latency=0.001, skew=-0.45))

    world = play_cleanly("kafka", (*others, job), faults, hosts=hosts)

    assert endings(world)[2] == ([Status.COMPLETED, Status.FAILED, Status.COMPLETED], 2)


@pytest.mark.parametrize("broker", ["rabbitmq", "kafka"])
def test_a_job_that_waits_for_a_slot_is_cancelled_at_the_moment_it_expires(broker):
    jobs = (Job(9, (Run(3.8, Ending.SUCCEEDS),)), Job(9.1, (SUCCESS,), expires_after=1))

    world = play_cleanly(broker, jobs, hosts=(Host(),))

    assert endings(world) == [([Status.COMPLETED], 1), ([Status.CANCELLED], 0)]
    assert world.scheduler.occurrences[1].last_report.sent_at == pytest.approx(10.1, abs=0.01)


@pytest.mark.parametrize("broker", ["rabbitmq", "kafka"])
@pytest.mark.parametrize(
    ("first_run", "faults"),
    [
        (Run(3, Ending.FAILS), ()),
        (Run(3, Ending.DEFERS), ()),
        (Run(3, Ending.KILLS_ITS_WORKER), ()),
        (Run(3.8, Ending.SUCCEEDS), (Fault(9.5, Kind.DRAIN, 0, 1),)),
        (
            Run(3.8, Ending.SUCCEEDS),
            (Fault(9.5, Kind.DRAIN, 0, 9), Fault(9.5, Kind.BROKER_LINK, 0, 9)),
        ),
    ],
    ids=["retry", "defer", "crash", "shutdown", "shutdown without the broker"],
)
def test_a_job_that_started_in_time_runs_again_after_its_expiry(broker, first_run, faults):
    job = Job(9, (first_run, SUCCESS), expires_after=1)

    world = play_cleanly(broker, (job,), faults, hosts=(Host(),))

    assert endings(world) == [([Status.COMPLETED], 2)]


@pytest.mark.parametrize(
    ("broker", "stop", "has_redis", "ending"),
    [
        ("rabbitmq", Kind.DRAIN, True, ([Status.CANCELLED], 0)),
        ("kafka", Kind.DRAIN, True, ([Status.CANCELLED], 0)),
        ("kafka", Kind.KILL, True, ([Status.CANCELLED], 0)),
        ("rabbitmq", Kind.KILL, True, ([Status.COMPLETED], 1)),
        ("rabbitmq", Kind.DRAIN, False, ([Status.COMPLETED], 1)),
        ("kafka", Kind.DRAIN, False, ([Status.COMPLETED], 1)),
    ],
)
def test_a_job_that_a_stopped_instance_only_held_expires_unless_that_is_in_doubt(
    broker, stop, has_redis, ending
):
    jobs = (Job(9, (Run(1.5, Ending.SUCCEEDS),)), Job(9.1, (SUCCESS,), expires_after=2))

    world = play_cleanly(broker, jobs, (Fault(9.5, stop, 0, 5),), (Host(),), has_redis=has_redis)

    assert endings(world)[1] == ending


def test_an_instance_that_ends_a_lost_job_leaves_the_checkpoint_to_its_new_owner():
    job = Job(1.195, (Run(0, Ending.HANGS), Run(1.5, Ending.FAILS), SUCCESS))
    cut, hosts = Fault(1.202, Kind.BOTH_LINKS, 0, 5, 0.5), (Host(0.004, 0, 0.3),) * 2

    world = play_cleanly("kafka", (job,), (cut,), hosts, slots=2, has_checkpoints=True)

    assert endings(world) == [([Status.TIMED_OUT, Status.COMPLETED], 3)]
