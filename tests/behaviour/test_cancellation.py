"""Cancellations, which come through Redis on every transport."""

import json
import uuid

from tests.support.jobs import fail, hang, succeed, wait_at
from tests.support.messages import Status, load_samples


def start_and_cancel(scheduler, name):
    """Redis keeps order, so the worker has by then heard every earlier cancellation too."""
    occurrence = scheduler.dispatch(name)
    occurrence.wait_for_log("started")
    occurrence.cancel()
    return occurrence.wait_until_finished()


def test_a_cancelled_job_is_stopped_and_not_retried(scheduler, start_worker):
    worker = start_worker(lambda worker: worker.add_job("ExportJob", hang, base_retry_delay=0))

    occurrence = start_and_cancel(scheduler, "ExportJob")
    worker.stop()

    assert occurrence.status is Status.CANCELLED
    assert (occurrence.result, occurrence.error) == ("Job cancelled by user or system", None)
    assert "stopped by cancelled" in occurrence.log_messages
    assert occurrence.retries == occurrence.dead_letters == []
    assert scheduler.count_queued("ExportJob") == 0


def test_a_cancel_ends_a_retry_wait(scheduler, start_worker):
    worker = start_worker(
        lambda worker: worker.add_job("MailJob", fail, base_retry_delay=600),
        wait_heartbeat_interval=1,
    )
    occurrence = scheduler.dispatch("MailJob")
    occurrence.wait_for_log("Retrying in 600s")

    occurrence.cancel()

    assert occurrence.wait_until_finished().status is Status.CANCELLED
    worker.stop()
    assert occurrence.log_messages.count("ran") == 1
    assert occurrence.dead_letters == []
    assert scheduler.count_queued("MailJob") == 0


def test_a_job_cancelled_before_it_starts_never_runs(scheduler, start_worker):
    def app(worker):
        worker.add_job("ExportJob", hang)
        worker.add_job("StepJob", succeed)

    worker = start_worker(app, max_parallel_jobs=1)
    blocker = scheduler.dispatch("ExportJob")
    blocker.wait_for_log("started")
    waiting = scheduler.dispatch("StepJob")
    undelivered_id = str(uuid.uuid4())

    waiting.cancel()
    scheduler.publish_cancellation({"OccurrenceId": undelivered_id, "Reason": None})
    blocker.cancel()
    blocker.wait_until_finished()
    undelivered = scheduler.dispatch("StepJob", occurrence_id=undelivered_id)
    scheduler.dispatch("StepJob").wait_until_finished()
    worker.stop()

    for occurrence in (waiting, undelivered):
        assert "ran" not in occurrence.log_messages
        assert occurrence.status in (None, Status.CANCELLED)
    assert scheduler.count_queued("StepJob") == 0


def test_the_schedulers_own_cancellations_are_understood(scheduler, start_worker):
    start_worker(lambda worker: worker.add_job("ExportJob", hang))

    for sample in load_samples("cancel-*").values():
        if occurrence_id := sample["expect"]["occurrenceId"]:
            occurrence = scheduler.dispatch("ExportJob", occurrence_id=occurrence_id)
            occurrence.wait_for_log("started")
            scheduler.publish_cancellation(sample["body"])
            assert occurrence.wait_until_finished().status is Status.CANCELLED


def test_a_cancel_for_something_else_leaves_a_job_alone(scheduler, start_worker, gate):
    start_worker(lambda worker: worker.add_job("ExportJob", wait_at(gate)))
    bystander = scheduler.dispatch("ExportJob")
    bystander.wait_for_log("started")
    other = str(uuid.uuid4())

    for payload in (
        {"OccurrenceId": other, "CorrelationId": bystander.id, "JobId": bystander.job_id},
        {"JobId": bystander.id},
        bystander.job_id,
        json.dumps(bystander.id),
        *(b"", b"\xff", b"null", b"[]", b"[" * 100_000),
    ):
        scheduler.publish_cancellation(payload)
    assert start_and_cancel(scheduler, "ExportJob").status is Status.CANCELLED
    gate.open()

    assert bystander.wait_until_finished().status is Status.COMPLETED


def test_cancellations_come_from_under_the_key_prefix(scheduler, start_worker):
    start_worker(lambda worker: worker.add_job("ExportJob", hang), redis_key_prefix="Staging:")
    occurrence = scheduler.dispatch("ExportJob")
    occurrence.wait_for_log("started")

    scheduler.publish_cancellation({"CorrelationId": occurrence.id}, key_prefix="Staging:")

    assert occurrence.wait_until_finished().status is Status.CANCELLED


def test_jobs_run_with_redis_turned_off(scheduler, start_worker):
    start_worker(lambda worker: worker.add_job("MailJob", succeed), redis_url=None)

    assert scheduler.dispatch("MailJob").wait_until_finished().status is Status.COMPLETED
