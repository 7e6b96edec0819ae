"""Each finding about waits is provoked here, beside what it must not be mistaken for."""

import pytest

from tests.chaos.evidence import Case, Evidence, Incident, Sample, Update
from tests.chaos.journal import Run
from tests.chaos.judge import judge
from tests.chaos.plan import Job
from tests.chaos.report import report
from tests.support.messages import Status

EARLY = "waits that ended early"
LATE = "waits that ended late"
WRONG_COUNT = "wrong retry counts after a wait"
AGAIN = "jobs run again"


def fails(at, due_at):
    return Run("id", 0, "near-1", at, at, due_at=due_at)


def defers(at, due_at):
    return Run("id", 0, "near-1", at, at, due_at=due_at, is_deferred=True)


def completes(at, retry_count=0):
    return Run("id", retry_count, "far", at, at + 0.1, returned=True)


def job(*runs, statuses=(Status.COMPLETED,), name="Deferred", **facts):
    updates = [Update(status, f"instance {n}") for n, status in enumerate(statuses)]
    return Case(Job("id", name), list(runs), updates, **facts)


def cancelled_job(*runs, statuses=(Status.CANCELLED,)):
    return job(*runs, statuses=statuses, name="CancelledWaiting", cancelled_at=15)


def kill(at, worker="near-1"):
    return Incident("kill", at, at + 1, killed=(worker,))


def evidence_of(*facts):
    cases = [fact for fact in facts if isinstance(fact, Case)]
    incidents = [fact for fact in facts if isinstance(fact, Incident)]
    return Evidence(cases, incidents, [Sample(second, 60, 20) for second in range(40)])


EXAMPLES = {
    "a retry on time": ([], job(fails(0, 10), completes(11.9, 1))),
    "a deferred job on time": ([], job(defers(0, 10), completes(10))),
    "an early retry": ([EARLY], job(fails(0, 10), completes(9.99, 1))),
    "an early deferred job": ([AGAIN, EARLY], job(defers(0, 10), completes(9.99))),
    "a second wait cut short": ([AGAIN, EARLY], job(defers(0, 5), defers(5, 10), completes(7))),
    "a kill during the wait": ([AGAIN, EARLY], job(defers(0, 10), completes(6)), kill(2)),
    "a kill before the ack": ([AGAIN], job(defers(0, 10), completes(6)), kill(0.1)),
    "a kill of another": ([AGAIN, EARLY], job(defers(0, 10), completes(6)), kill(0.1, "near-2")),
    "a kill before the run": ([AGAIN, EARLY], job(defers(2, 10), completes(6)), kill(0)),
    "an early retry after any kill": ([EARLY], job(fails(0, 10), completes(6, 1)), kill(0.1)),
    "both copies go on": (
        [AGAIN],
        job(fails(0, 10), fails(6, 16), completes(10, 1), completes(16, 1)),
        kill(0.1),
    ),
    "only the copy goes on": ([AGAIN], job(fails(0, 10), fails(6, 16), completes(16, 1)), kill(0)),
    "a count back at 0": ([AGAIN, WRONG_COUNT], job(fails(0, 10), completes(11)), kill(5)),
    "a defer that cost a retry": ([WRONG_COUNT], job(defers(0, 10), completes(10, 1))),
    "late for no reason": ([LATE], job(defers(0, 10), completes(12.1))),
    "late for a fault": ([], job(defers(0, 10), completes(15)), kill(11)),
    "later than its fault explains": ([LATE], job(defers(0, 10), completes(18)), kill(11)),
    "late after a harmless fault": (
        [LATE],
        job(defers(0, 10), completes(15)),
        Incident("failover", 5, 12),
    ),
    "late for a lease after a Redis failover": (
        [],
        job(defers(0, 10), completes(15)),
        Incident("failover", 9, 10, is_redis_failover=True),
    ),
    "late for a backlog": (
        [],
        job(defers(0, 10), completes(15)),
        job(completes(15), dispatched_at=11),
    ),
    "cancelled in its second wait": ([], cancelled_job(defers(0, 10), defers(10, 20))),
    "run after its cancel": (
        ["runs after a cancel in a wait"],
        cancelled_job(defers(0, 20), defers(20, 40)),
    ),
    "a heartbeat between two endings": (
        ["statuses out of order"],
        cancelled_job(defers(0, 20), statuses=(Status.CANCELLED, Status.RUNNING, Status.CANCELLED)),
    ),
    "two copies of a deferred job at once": (
        [AGAIN, "overlapping runs, claim lost"],
        job(defers(0, 10), completes(10), completes(10.05)),
        kill(0.1),
    ),
    "the same with no lost ack": (
        [AGAIN, "overlapping runs, no claim lost"],
        job(defers(0, 10), completes(10), completes(10.05)),
        kill(5),
    ),
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_judge_finds_just_what_went_wrong_with_a_wait(name):
    expected, *facts = EXAMPLES[name]

    findings = judge(evidence_of(*facts))

    assert [finding.title for finding in findings if finding.examples] == expected


def test_the_report_gives_the_lateness_also_where_a_fault_explains_it():
    evidence = evidence_of(job(defers(0, 10), completes(15)), kill(11))

    lines = list(report(evidence, judge(evidence)))

    assert "Late by 5.00 s in the median and 5.00 s at most, 1 by over 2 s." in lines
    assert lines[-1] == "Passed"
