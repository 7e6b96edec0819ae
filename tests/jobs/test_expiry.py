"""Expiry as a client sees it."""

import time

import pytest

from milvaion_worker import Defer, Status
from milvaion_worker.runtime.attempt import runner
from milvaion_worker.testing import LocalScheduler
from tests.support.jobs import succeed
from tests.support.waiting import DEADLINE


def test_an_expired_run_is_cancelled_and_says_why(worker):
    worker.add_job("MailJob", succeed)

    with LocalScheduler(worker, isolated=False) as scheduler:
        run = scheduler.dispatch("MailJob", expires=0)
        outcome = run.wait(DEADLINE)

        assert outcome.status is Status.CANCELLED
        assert "expired" in outcome.error
        assert [line.message for line in run.logs()] == [outcome.error]
        assert scheduler.dead_jobs() == []


@pytest.mark.parametrize("skip_waits", [True, False])
@pytest.mark.parametrize("error", [Defer(0), ConnectionError()])
def test_a_run_that_started_in_time_runs_again_after_its_expiry(
    worker, monkeypatch, skip_waits, error
):
    errors, new_attempt = [error], runner.new_attempt

    def two_hours_later_once_started(delivery, job, options, context, now):
        monkeypatch.setattr(context, "wall_clock", lambda: time.time() + 7200 * (not errors))
        return new_attempt(delivery, job, options, context, now)

    monkeypatch.setattr(runner, "new_attempt", two_hours_later_once_started)

    @worker.job("PollJob", base_retry_delay=0)
    def poll(ctx):
        if errors:
            raise errors.pop()

    with LocalScheduler(worker, isolated=False, skip_waits=skip_waits) as scheduler:
        started = scheduler.dispatch("PollJob", expires=3600).wait(DEADLINE)
        unstarted = scheduler.dispatch("PollJob", expires=3600).wait(DEADLINE)

    assert (started.status, unstarted.status) == (Status.COMPLETED, Status.CANCELLED)
