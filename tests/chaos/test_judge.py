"""A judge that passes everything is worthless, so each finding is provoked here."""

import pytest

from tests.chaos.evidence import Case, Evidence, Incident, Sample, Update
from tests.chaos.journal import Run
from tests.chaos.judge import judge
from tests.chaos.plan import Job
from tests.chaos.report import report
from tests.support.messages import Status

STARTED = Update(Status.RUNNING, "a", "first start")
HEARTBEAT = Update(Status.RUNNING, "a")
COMPLETED = Update(Status.COMPLETED, "a", "first start")
FAILED = Update(Status.FAILED, "a", "first start")
RESTARTED = Update(Status.RUNNING, "a", "second start")
COMPLETED_AGAIN = Update(Status.COMPLETED, "a", "second start")
STARTED_ELSEWHERE = Update(Status.RUNNING, "b", "second start")
FLAT = [Sample(second, 60, 20) for second in range(40)]


def run(began=0, last_seen=1, *, worker="far", retry_count=0, returned=True):
    return Run("id", retry_count, worker, began, last_seen, returned)


def case(*updates, name="Short", runs=None, is_dead_lettered=False):
    return Case(Job("id", name), runs or [run()], list(updates), is_dead_lettered)


def evidence_of(*cases, incidents=(), samples=FLAT, **rest):
    return Evidence(list(cases), list(incidents), samples, **rest)


def found_in(evidence):
    return [finding.title for finding in judge(evidence) if finding.examples]


def overlap_during(*incidents):
    runs = [run(0, 30), run(20, 40, worker="near-1")]
    return evidence_of(case(STARTED, COMPLETED, runs=runs), incidents=incidents)


FAILURES = {
    "jobs lost": {
        "never heard of": evidence_of(case()),
        "never ended": evidence_of(case(STARTED, HEARTBEAT)),
        "completed in name only": evidence_of(case(COMPLETED, runs=[run(returned=False)])),
        "failed with no dead letter": evidence_of(case(FAILED, name="Failing")),
    },
    "jobs with the wrong ending": {
        "not cancelled": evidence_of(case(COMPLETED, name="Cancelled")),
        "needless dead letter": evidence_of(case(COMPLETED, is_dead_lettered=True)),
    },
    "statuses out of order": {
        "late heartbeat": evidence_of(case(STARTED, COMPLETED, HEARTBEAT)),
        "ending undone by another": evidence_of(case(COMPLETED, STARTED_ELSEWHERE)),
        "hidden by a repeated ending": evidence_of(case(COMPLETED, STARTED, COMPLETED)),
    },
    "messages left": {"unacknowledged": evidence_of(messages_left=1)},
    "processes left": {"orphan": evidence_of(processes_left=["far left sleep"])},
    "bad exits of workers": {"crash": evidence_of(bad_exits=["far exited with 1"])},
    "leaks": {
        "memory": evidence_of(samples=[Sample(n, 60 + n / 4, 20) for n in range(40)]),
        "descriptors": evidence_of(samples=[Sample(n, 60, 20 + n // 4) for n in range(40)]),
    },
}


@pytest.mark.parametrize(
    ("title", "evidence"),
    [
        pytest.param(title, evidence, id=name)
        for title, examples in FAILURES.items()
        for name, evidence in examples.items()
    ],
)
def test_a_broken_promise_fails_the_run_and_is_explained(title, evidence):
    lines = list(report(evidence, judge(evidence)))

    assert found_in(evidence) == [title]
    assert f"\nExamples of {title}:" in lines
    assert lines[-1] == "FAILED"


@pytest.mark.parametrize(
    "evidence",
    [
        evidence_of(case(STARTED, HEARTBEAT, COMPLETED, COMPLETED)),
        evidence_of(case(STARTED, FAILED, name="Failing", is_dead_lettered=True)),
        evidence_of(case(COMPLETED, runs=[run(returned=False), run(2, 3, retry_count=1)])),
        evidence_of(case(COMPLETED, STARTED_ELSEWHERE, COMPLETED)),
        evidence_of(samples=[Sample(n, 60 + min(n, 10), 20) for n in range(40)]),
        evidence_of(samples=[Sample(n, 60 + 12 * (n > 25), 20) for n in range(40)]),
        evidence_of(
            samples=[Sample(n, 60, 20 + n // 4) for n in range(40)], optional_connections=8
        ),
    ],
    ids=[
        "ending sent twice",
        "dead letter",
        "retry",
        "two instances",
        "warming up",
        "backlog",
        "more nodes in use",
    ],
)
def test_what_a_sound_worker_does_is_no_finding(evidence):
    assert found_in(evidence) == []
    assert list(report(evidence, judge(evidence)))[-1] == "Passed"


def test_a_second_run_after_the_first_is_counted_and_allowed():
    updates = (STARTED, COMPLETED, RESTARTED, COMPLETED_AGAIN)
    evidence = evidence_of(case(*updates, runs=[run(0, 1), run(2, 3)]))

    assert found_in(evidence) == ["jobs run again"]
    assert not any(finding.is_failure for finding in judge(evidence))


@pytest.mark.parametrize(
    ("second", "title"),
    [
        (run(2, 3, returned=False), "left Running, as documented"),
        (run(2, 3), "statuses out of order"),
        (run(0.5, 3, returned=False), "statuses out of order"),
    ],
)
def test_running_may_come_last_from_a_later_run_that_was_cut_short(second, title):
    evidence = evidence_of(case(STARTED, COMPLETED, STARTED_ELSEWHERE, runs=[run(), second]))

    assert {"left Running, as documented", "statuses out of order"} & set(found_in(evidence)) == {
        title
    }


@pytest.mark.parametrize(
    ("lost_at", "title"), [(0.02, "left Running, as documented"), (0.5, "statuses out of order")]
)
def test_running_may_come_last_from_a_run_that_never_had_a_claim(lost_at, title):
    incident = Incident("drop both links", lost_at, 7, without_redis=("far",))

    assert found_in(evidence_of(case(COMPLETED, STARTED_ELSEWHERE), incidents=[incident])) == [
        title
    ]


def test_an_overlap_is_allowed_if_it_began_while_a_worker_was_without_redis():
    evidence = overlap_during(Incident("outage", 12, 19, ("far",)))

    assert found_in(evidence) == ["jobs run again", "overlapping runs, claim lost"]
    assert not any(finding.is_failure for finding in judge(evidence))


@pytest.mark.parametrize(
    "incident",
    [
        Incident("only the broker", 12, 22),
        Incident("another worker", 12, 22, ("near-2",)),
        Incident("over by then", 15, 16, ("far",)),
        Incident("an orphan runs on", 19, 21, killed=("far",)),
        Incident("yet to come", 21, 28, ("far",)),
    ],
    ids=lambda incident: incident.fault,
)
def test_any_other_overlap_fails_the_run(incident):
    failures = [each.title for each in judge(overlap_during(incident)) if each.is_failure]

    assert failures == ["overlapping runs, no claim lost"]


@pytest.mark.parametrize(
    ("incident", "is_allowed"),
    [
        (Incident("killed before its ack", 1, 2, killed=("far",)), True),
        (Incident("Redis missed that it was done", 1, 2, ("far",)), True),
        (Incident("another was killed", 1, 2, killed=("near-2",)), False),
        (Incident("killed too late", 25, 26, killed=("far",)), False),
        (Incident("only the broker", 1, 2, without_broker=("far",)), False),
        (Incident("the broker, for longer than a claim", 1, 20, without_broker=("far",)), True),
        (Incident("another was without the broker", 1, 20, without_broker=("near-2",)), False),
    ],
)
def test_a_message_may_run_beside_its_retry_only_if_its_first_run_lost_its_claim(
    incident, is_allowed
):
    runs = [run(0, 1), run(20, 22, worker="near-1", retry_count=1), run(21, 23, worker="near-1")]

    findings = judge(evidence_of(case(COMPLETED, runs=runs), incidents=[incident]))

    assert any(finding.is_failure for finding in findings) is not is_allowed


@pytest.mark.parametrize(
    ("sent_at", "finding"),
    [
        (11, "heartbeats held up on a dead link"),
        (9, "statuses out of order"),
        (16, "statuses out of order"),
    ],
)
def test_a_late_heartbeat_is_excused_only_if_it_went_into_a_dead_link_before_the_ending(
    sent_at, finding
):
    silence = Incident("silence", 10, 17, without_broker=("far",))
    ending, late = COMPLETED._replace(at=15, sent_at=15), HEARTBEAT._replace(at=18, sent_at=sent_at)

    assert found_in(evidence_of(case(STARTED, ending, late), incidents=[silence])) == [finding]
