"""Jobs that an instance holds without running them."""

import time
import uuid

import pika
import pytest

from milvaion_worker.runtime.bounded_set import BoundedSet
from tests.support import amqp
from tests.support.jobs import fail, hang, succeed
from tests.support.messages import Kind, Status
from tests.support.rabbitmq_server import USER_WITHOUT_DELAYS


def test_a_new_job_passes_100_waiting_retries_at_a_limit_of_one(scheduler, start_worker):
    def app(worker):
        worker.add_job(
            "MailJob",
            lambda ctx: fail(ctx) if ctx.data else "done",
            max_parallel_jobs=1,
            jobs_per_process=0,
            base_retry_delay=600,
        )

    worker = start_worker(app)
    for _ in range(100):
        scheduler.dispatch("MailJob", "fail")
    worker.wait_for_output("runs again in 600", 100)

    assert scheduler.dispatch("MailJob").wait_until_finished().status is Status.COMPLETED


@pytest.mark.parametrize("transport", ["rabbitmq"])
def test_an_instance_holds_1000_and_takes_another_when_one_leaves(scheduler, broker, start_worker):
    start_worker(
        lambda worker: worker.add_job("MailJob", succeed),
        max_parallel_jobs=50,
        rabbitmq_url=broker.url(user=USER_WITHOUT_DELAYS),
    )
    job_id = scheduler.dispatch("MailJob").wait_until_finished().job_id
    pattern = f"{scheduler.worker_id}.mail.*"
    body = f'{{"id": "{job_id}", "jobNameInWorker": "MailJob"}}'
    later = str(int(1000 * (time.time() + 600)))
    unconfirmed = broker.channel.connection.channel()
    occurrences = [scheduler.expect(str(uuid.uuid4()), job_id) for _ in range(1010)]

    for occurrence in occurrences:
        properties = pika.BasicProperties(
            headers={"OccurrenceId": occurrence.id, "x-not-before": later}
        )
        unconfirmed.basic_publish("", amqp.job_queue(pattern), body, properties)

    def wait_until_full(queued):
        scheduler.wait_until(
            lambda: (broker.count_consumers(pattern), broker.count_queued(pattern)) == (0, queued),
            f"the worker to stop consuming with {queued} left",
        )

    scheduler.wait_for(Kind.STATUS, 1000)
    wait_until_full(queued=10)
    occurrences[0].cancel()
    wait_until_full(queued=9)


def test_a_cancel_is_reported_for_a_job_that_waits_for_a_slot_or_arrives_later(
    scheduler, start_worker, runs
):
    def app(worker):
        worker.add_job("ExportJob", hang)
        worker.add_job("StepJob", runs.noting(succeed))

    worker = start_worker(app, max_parallel_jobs=1)
    blocker = scheduler.dispatch("ExportJob")
    blocker.wait_for_log("started")
    waiting = scheduler.dispatch("StepJob", retry_count=1)
    scheduler.wait_until(lambda: waiting.job_heartbeats, "the worker to have it")
    undelivered_id = str(uuid.uuid4())

    scheduler.publish_cancellation({"OccurrenceId": undelivered_id})
    waiting.cancel()
    waiting.wait_until_finished()
    undelivered = scheduler.dispatch("StepJob", occurrence_id=undelivered_id).wait_until_finished()

    assert blocker.status is Status.RUNNING
    blocker.cancel()
    worker.stop()
    for occurrence in (waiting, undelivered):
        assert (occurrence.status, runs.count(occurrence)) == (Status.CANCELLED, 0)
    assert scheduler.count_queued("StepJob") == 0


def test_only_the_latest_10000_ids_are_remembered():
    ids = BoundedSet()

    for number in range(10_001):
        ids.add(str(number))

    assert [identifier in ids for identifier in ("0", "1", "10000")] == [False, True, True]
