import math
import sys
from datetime import UTC, datetime, timedelta, timezone

import pytest
from hypothesis import given
from hypothesis import strategies as st

from milvaion_worker.errors import Defer, RetryAfter
from milvaion_worker.jobs.registration.app import resolve_job
from milvaion_worker.jobs.registration.definition import JobDefinition
from milvaion_worker.options import JobOptions, WorkerOptions
from milvaion_worker.protocol.outcomes import (
    Cancelled,
    Completed,
    Deferred,
    Failed,
    Interrupted,
    RetryRequested,
    Status,
    TimedOut,
)
from milvaion_worker.protocol.policy import (
    DeadLetter,
    Finish,
    Requeue,
    RetryPolicy,
    RunAgain,
    decide,
)
from milvaion_worker.testing import run_job

INT32_MAX = 2**31 - 1
MIDNIGHT = datetime(2026, 12, 15, tzinfo=UTC)
EXHAUSTED = "Max retries (3) exceeded. Original exception: boom"

counts = st.integers(0, 12) | st.integers(0, INT32_MAX)
durations = st.floats(0, INT32_MAX)
policies = st.builds(
    RetryPolicy,
    max_retries=st.integers(0, 10),
    base_delay=durations,
    jitter=st.floats(0, 1),
    max_delay=durations,
    retry_on_timeout=st.booleans(),
)


def policy_of(worker_options=None, **job_options):
    definition = JobDefinition("SomeJob", lambda ctx: None, JobOptions(**job_options))
    worker = WorkerOptions(worker_id="w", **(worker_options or {}))
    return resolve_job(definition, worker, {}).policy


def first_delays(policy):
    return [policy.delay(number) for number in (1, 2, 3)]


@pytest.mark.parametrize(
    ("outcome", "retry_count", "decision"),
    [
        (Completed("done"), 0, Finish(Status.COMPLETED, result="done")),
        (Failed("boom"), 0, RunAgain(5, 1, 3)),
        (Failed("boom"), 2, RunAgain(20, 3, 3)),
        (
            Failed("boom"),
            3,
            Finish(Status.FAILED, exception=EXHAUSTED, dead_letter=DeadLetter(EXHAUSTED, 3)),
        ),
        (
            Failed("boom", permanent=True),
            1,
            Finish(
                Status.FAILED,
                exception="boom",
                dead_letter=DeadLetter("[PERMANENT FAILURE] boom", 1, permanent=True),
            ),
        ),
        (
            RetryRequested(MIDNIGHT, "quota"),
            0,
            Finish(
                Status.FAILED,
                exception="[RETRY AFTER 2026-12-15T00:00:00.000Z] quota",
                retry_after=MIDNIGHT,
            ),
        ),
        (Deferred(7200), 3, RunAgain(7200, 3, 3)),
        (TimedOut("slow"), 0, Finish(Status.TIMED_OUT, exception="slow")),
        (Cancelled(), 0, Finish(Status.CANCELLED, result="Job cancelled by user or system")),
        (Interrupted(), 3, Requeue()),
    ],
)
def test_each_outcome_has_its_consequence(outcome, retry_count, decision):
    assert decide(outcome, retry_count, policy_of()) == decision


def test_with_retry_on_timeout_only_the_last_timeout_is_reported():
    policy = policy_of(max_retries=1, retry_on_timeout=True)

    assert decide(TimedOut("slow"), 0, policy) == RunAgain(5, 1, 1)
    assert decide(TimedOut("slow"), 1, policy) == Finish(Status.TIMED_OUT, exception="slow")


@given(policies, counts)
def test_a_failure_during_a_shutdown_costs_no_retry_unless_it_is_permanent(policy, count):
    assert decide(Failed("boom"), count, policy, signalled=True) == Requeue()
    assert decide(Failed("boom", permanent=True), count, policy, signalled=True).dead_letter


@given(policies)
def test_a_job_that_always_fails_runs_once_more_than_max_retries(policy):
    counts_run = [0]
    while isinstance(decision := decide(Failed("boom"), counts_run[-1], policy), RunAgain):
        counts_run.append(decision.retry_count)

    assert counts_run == list(range(policy.max_retries + 1))
    assert decision.dead_letter.retry_count == policy.max_retries


@given(policies, counts, st.sampled_from([Completed(None), TimedOut("slow"), Cancelled()]))
def test_only_a_failure_is_ever_dead_lettered(policy, count, outcome):
    assert getattr(decide(outcome, count, policy), "dead_letter", None) is None


@given(counts | st.just(INT32_MAX))
def test_unlimited_retries_never_end_or_overflow_the_wire(count):
    decision = decide(Failed("boom"), count, policy_of(max_retries=math.inf))

    assert decision.retry_count == min(count + 1, INT32_MAX)
    assert decision.max_retries == INT32_MAX
    assert 5 <= decision.delay <= 3600


@given(policies, counts, st.floats(0, 1))
def test_delays_never_shrink_and_never_pass_the_cap(policy, count, roll):
    earlier, later = (policy.delay(count + step, lambda: roll) for step in (1, 2))

    assert 0 <= earlier <= later <= policy.max_delay


def test_jitter_spreads_a_delay_either_way_and_below_the_cap():
    policy = policy_of(base_retry_delay=100, retry_jitter=0.25, max_retry_delay=1000)

    assert [policy.delay(1, lambda: 0), policy.delay(1, lambda: 1)] == [75, 125]
    assert [policy.delay(9, lambda: 0), policy.delay(9, lambda: 1)] == [750, 1000]


@pytest.mark.parametrize(
    ("worker_options", "job_options", "delays"),
    [
        ({}, {}, [5, 10, 20]),
        ({}, {"base_retry_delay": 0}, [0, 0, 0]),
        ({}, {"max_retry_delay": 8}, [5, 8, 8]),
        ({}, {"backoff": timedelta(minutes=1)}, [60, 60, 60]),
        ({}, {"backoff": lambda number: timedelta(seconds=number)}, [1, 2, 3]),
        ({}, {"backoff": lambda number: 10.0 ** (400 * number)}, [3600, 3600, 3600]),
        ({"default_backoff": 7}, {}, [7, 7, 7]),
        ({"default_backoff": 7}, {"backoff": 0}, [0, 0, 0]),
        ({"default_backoff": 7}, {"base_retry_delay": 1}, [1, 2, 4]),
    ],
)
def test_a_jobs_own_delays_beat_the_workers(worker_options, job_options, delays):
    assert first_delays(policy_of(worker_options, **job_options)) == delays


def test_zero_retries_on_a_job_beats_the_workers_default():
    assert policy_of({"default_max_retries": 9}).max_retries == 9
    assert policy_of({"default_max_retries": 9}, max_retries=0).max_retries == 0


@pytest.mark.parametrize(
    "backoff", [lambda _: 1 / 0, lambda _: None, lambda _: -1, lambda _: math.nan, sys.exit]
)
def test_a_broken_backoff_function_warns_and_waits_the_base_delay(backoff, caplog):
    assert policy_of(backoff=backoff).delay(1) == 5
    assert "The backoff of SomeJob failed" in caplog.text


@pytest.mark.parametrize(
    ("when", "wait"),
    [
        (datetime.max.replace(tzinfo=timezone(timedelta(hours=-5))), INT32_MAX),
        (timedelta.max, INT32_MAX),
        (1e300, INT32_MAX),
        (10**400, INT32_MAX),
        (datetime.min.replace(tzinfo=timezone(timedelta(hours=5))), 0),
        (timedelta.min, 0),
        (-1e300, 0),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_defer_waits_from_nothing_to_the_longest_wait(worker, when, wait):
    @worker.job("PollJob")
    def poll(ctx):
        raise Defer(when)

    assert run_job(worker, "PollJob").retry_in == wait


def test_retry_after_gives_its_time_in_utc():
    local = MIDNIGHT.astimezone(timezone(timedelta(hours=3)))

    assert RetryAfter(local).retry_at.isoformat() == "2026-12-15T00:00:00+00:00"


@pytest.mark.parametrize("request_type", [RetryAfter, Defer])
def test_a_time_without_a_zone_is_refused(request_type):
    with pytest.raises(ValueError, match="no time zone"):
        request_type(datetime(2026, 12, 15))
