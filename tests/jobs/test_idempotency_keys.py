"""Idempotency keys under the embedded scheduler."""

from milvaion_worker import Status
from milvaion_worker.events import JobEvent
from milvaion_worker.testing import LocalScheduler, run_job
from tests.support.jobs import fail, succeed
from tests.support.waiting import DEADLINE


def test_a_jobs_own_duplicate_is_only_logged_and_counted(worker):
    events = []
    worker.on(JobEvent)(events.append)
    worker.add_job("MailJob", succeed)

    @worker.job("OrderJob")
    def order(ctx):
        return [ctx.client.dispatch("MailJob", [n], idempotency_key="k").id for n in range(2)]

    with LocalScheduler(worker, isolated=False) as client:
        _, duplicate = client.dispatch("OrderJob").wait(DEADLINE).result
        client.drain(DEADLINE)
        assert client.dead_jobs() == []

    logged, finished = [event for event in events if event.occurrence_id == duplicate]
    assert (logged.category, finished.outcome) == ("Idempotency", "duplicate")
    assert run_job(worker, "OrderJob").dispatched == [("MailJob", [0]), ("MailJob", [1])]


def test_a_run_that_is_cancelled_before_its_retry_frees_its_key(worker, waiter):
    worker.add_job("MailJob", lambda ctx: fail(ctx) if ctx.data else "sent", backoff=3000)

    with LocalScheduler(worker, isolated=False) as client:
        first = client.dispatch("MailJob", True, idempotency_key="k")
        waiter.until(lambda: "Retrying" in str(first.logs()), "the first attempt to fail")
        first.cancel()

        assert client.dispatch("MailJob", idempotency_key="k").wait(DEADLINE).result == "sent"
        assert first.wait(DEADLINE).status is Status.CANCELLED
