"""Runs that were dispatched with `expires`."""

import time

import pytest

from milvaion_worker.events import JobFinished
from milvaion_worker.protocol.payload import RunOptions, write_payload
from tests.support.jobs import hang, succeed, wait_at
from tests.support.messages import Status


def expiring_at(moment):
    return write_payload("null", RunOptions(expires_at=moment))


def test_a_run_expires_on_arrival_or_while_it_waits_for_a_slot(scheduler, start_worker, gate):
    def app(worker):
        worker.add_job("ExportJob", wait_at(gate))
        worker.add_job("MailJob", succeed)

        @worker.around_job
        def hook(ctx):
            ctx.log("hook")
            yield

        @worker.on(JobFinished)
        def tell(event):
            print(f"Heard {event.occurrence_id} {event.outcome} {event.status.name}", flush=True)

    worker = start_worker(app, max_parallel_jobs=1)
    in_time = scheduler.dispatch("ExportJob", jobData=expiring_at(time.time() + 3600))
    in_time.wait_for_log("started")

    late = scheduler.dispatch("MailJob", jobData=expiring_at(time.time() - 60))
    late.wait_until_finished()
    waiting = scheduler.dispatch("MailJob", jobData=expiring_at(time.time() + 0.5))
    waiting.wait_until_finished()
    gate.open()

    assert in_time.wait_until_finished().status is Status.COMPLETED
    worker.stop()
    assert "s past its expiry" in late.error
    for expired in (late, waiting):
        assert [status["status"] for status in expired.statuses] == [Status.CANCELLED]
        assert expired.log_messages == [expired.error]
        assert f"{expired.id}: cancelled. {expired.error}" in worker.output
        assert f"Heard {expired.id} expired CANCELLED" in worker.output
        assert expired.dead_letters == []
    assert scheduler.count_queued("MailJob") == 0


def test_a_retry_does_not_expire(scheduler, start_worker):
    start_worker(lambda worker: worker.add_job("MailJob", succeed))

    retry = scheduler.dispatch("MailJob", retry_count=1, jobData=expiring_at(time.time() - 60))

    assert retry.wait_until_finished().status is Status.COMPLETED


@pytest.mark.slow
@pytest.mark.fork_only
def test_after_a_shutdown_the_interrupted_run_goes_on_and_the_one_that_waited_expires(
    scheduler, start_worker
):
    first = start_worker(
        lambda worker: worker.add_job("ExportJob", hang), max_parallel_jobs=1, shutdown_timeout=0
    )
    expires_at = time.time() + 8
    interrupted = scheduler.dispatch("ExportJob", jobData=expiring_at(expires_at))
    interrupted.wait_for_log("started")
    waiting = scheduler.dispatch("ExportJob", jobData=expiring_at(expires_at))
    first.stop()
    scheduler.wait_until(lambda: time.time() > expires_at, "both runs to be past their expiry")

    start_worker(lambda worker: worker.add_job("ExportJob", succeed))

    assert interrupted.wait_until_finished().status is Status.COMPLETED
    assert waiting.wait_until_finished().status is Status.CANCELLED
