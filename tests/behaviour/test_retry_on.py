"""`retry_on` is judged in the job's process, so each isolation has to carry the verdict back."""

import os

import pytest

from tests.support.jobs import fail, hang
from tests.support.messages import Status


@pytest.mark.parametrize("transport", ["rabbitmq"])
@pytest.mark.parametrize("isolation", ["fork", "spawn", "thread"])
def test_an_unlisted_exception_fails_for_good_and_other_failures_are_retried(
    scheduler, start_worker, isolation
):
    def app(worker):
        once = {"max_retries": 1, "base_retry_delay": 0}
        worker.add_job("ListedJob", fail, retry_on=(OSError, ValueError), **once)
        worker.add_job("UnlistedJob", fail, retry_on=OSError, **once)
        worker.add_job("CrashJob", lambda ctx: os._exit(3), retry_on=(), **once)
        worker.add_job(
            "SlowJob", hang, retry_on=(), retry_on_timeout=True, execution_timeout=0.05, **once
        )

    start_worker(app)
    names = ["ListedJob"] if isolation == "thread" else ["ListedJob", "CrashJob", "SlowJob"]
    unlisted, *retried = (scheduler.dispatch(name) for name in ("UnlistedJob", *names))

    assert unlisted.wait_until_finished().status is Status.FAILED
    assert unlisted.error.startswith(
        "ValueError is not in retry_on. Original exception: ValueError: no such mailbox"
    )
    assert "is not in retry_on" in unlisted.wait_for_dead_letter()["exception"]
    assert unlisted.log_messages.count("ran") == 1
    for occurrence in retried:
        occurrence.wait_for_log("Job failed (attempt 1/1). Retrying")
        assert "not in retry_on" not in occurrence.wait_until_finished().error
