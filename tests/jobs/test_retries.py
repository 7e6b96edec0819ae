import math
from datetime import timedelta

import pytest

from milvaion_worker import Defer, Status
from milvaion_worker.testing import LocalScheduler, run_job
from tests.support.jobs import fail, hang
from tests.support.waiting import DEADLINE


@pytest.mark.parametrize(
    ("defaults", "options", "retry_count", "retry_in"),
    [
        ({}, {}, 2, 20),
        ({}, {}, 3, None),
        ({}, {"backoff": timedelta(minutes=1)}, 2, 60),
        ({}, {"backoff": lambda number: 7 * number}, 1, 14),
        ({}, {"max_retries": math.inf}, 5000, 3600),
        ({}, {"max_retries": math.inf, "backoff": lambda n: 2.0**n, "max_retry_delay": 9}, 5000, 9),
        ({"default_max_retries": 9, "default_backoff": 4}, {}, 8, 4),
    ],
)
def test_the_next_retry_follows_the_options(make_worker, defaults, options, retry_count, retry_in):
    worker = make_worker(**defaults)
    worker.add_job("MailJob", fail, **options)

    attempt = run_job(worker, "MailJob", retry_count=retry_count)

    assert (attempt.status, attempt.retry_in) == (Status.FAILED, retry_in)
    assert attempt.dead_lettered == (retry_in is None)


def test_jitter_varies_the_delay_within_its_ratio(make_worker):
    worker = make_worker(default_retry_jitter=0.5)
    worker.add_job("MailJob", fail, backoff=10)

    delays = {run_job(worker, "MailJob").retry_in for _ in range(5)}

    assert len(delays) > 1
    assert all(5 <= delay <= 15 for delay in delays)


def test_defer_keeps_the_occurrence_and_spends_no_retry(worker):
    seen = []

    @worker.job("PollJob", max_retries=0)
    def poll(ctx):
        seen.append((ctx.occurrence_id, ctx.retry_count))
        if len(seen) < 3:
            raise Defer(timedelta(hours=1))

    with LocalScheduler(worker, isolated=False, skip_waits=True) as scheduler:
        run = scheduler.dispatch("PollJob")
        assert run.wait(DEADLINE).status is Status.COMPLETED
    assert seen == [(run.id, 0)] * 3


def test_a_timeout_is_retried_only_on_request(worker):
    worker.add_job("OnceJob", hang, execution_timeout=0.05)
    worker.add_job("AgainJob", hang, execution_timeout=0.05, retry_on_timeout=True)

    once, again = (run_job(worker, name, isolated=True) for name in ("OnceJob", "AgainJob"))

    assert (once.status, once.retry_in, once.dead_lettered) == (Status.TIMED_OUT, None, False)
    assert (again.status, again.retry_in) == (Status.TIMED_OUT, 5)
