"""Which statuses a short job sends, and when."""

import pytest

from milvaion_worker.protocol.outcomes import Status
from tests.simulation.scenario import Ending, Host, Job, Run
from tests.simulation.test_scenarios import play_cleanly

pytestmark = pytest.mark.parametrize("broker", ["rabbitmq", "kafka"])

DISPATCHED_AT = 20
QUICK = Run(0.01, Ending.SUCCEEDS)


def works_of(broker, *runs):
    world = play_cleanly(broker, (Job(DISPATCHED_AT, runs),), hosts=(Host(0.001),))
    return world.scheduler.occurrences[0].works


def statuses(work):
    return [report.status for report in work.statuses]


def test_a_job_that_completes_within_50_ms_sends_one_message(broker):
    (work,) = works_of(broker, Run(0.045, Ending.SUCCEEDS))

    assert statuses(work) == [Status.COMPLETED]


def test_a_job_that_goes_on_is_running_by_then(broker):
    (work,) = works_of(broker, Run(0.2, Ending.SUCCEEDS))

    assert statuses(work) == [Status.RUNNING, Status.COMPLETED]
    assert work.statuses[0].sent_at == pytest.approx(DISPATCHED_AT + 0.05, abs=0.005)


@pytest.mark.parametrize("ending", [Ending.FAILS, Ending.DEFERS, Ending.FAILS_FOR_GOOD])
def test_a_short_job_that_does_not_complete_is_running_as_it_ends(broker, ending):
    first = works_of(broker, Run(0.01, ending), QUICK)[0].statuses[0]

    assert first.status is Status.RUNNING
    assert first.sent_at == pytest.approx(DISPATCHED_AT + 0.01, abs=0.005)


def test_jobs_that_complete_in_quick_succession_are_reported_together_and_soon(broker):
    jobs = (Job(DISPATCHED_AT, (Run(1, Ending.SUCCEEDS),)),)
    jobs += tuple(
        Job(DISPATCHED_AT + 0.1 + n / 200, (Run(0.001, Ending.SUCCEEDS),)) for n in range(3)
    )

    world = play_cleanly(broker, jobs, hosts=(Host(0.001),), slots=4)

    first, second, third = (each.finals[0].sent_at for each in world.scheduler.occurrences[1:])
    assert first == pytest.approx(DISPATCHED_AT + 0.1, abs=0.005)
    assert second == third == pytest.approx(first + 0.025)
