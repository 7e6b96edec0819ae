"""What a worker declares. Milvaion and its other SDKs declare the same, and must not clash."""

import pytest

from tests.support import amqp
from tests.support.jobs import fail, hang, succeed
from tests.support.messages import Status

pytestmark = pytest.mark.parametrize("queue_type", ["classic", "quorum"])


def test_a_worker_sets_up_an_empty_broker_as_the_scheduler_would(scheduler, broker, start_worker):
    for queue in amqp.SCHEDULER_QUEUES:
        broker.channel.queue_delete(queue)
    for exchange in (amqp.JOBS_EXCHANGE, amqp.DEAD_LETTER_EXCHANGE):
        broker.channel.exchange_delete(exchange)

    worker = start_worker(
        lambda worker: worker.add_job("SendEmailJob", fail, max_retries=1, base_retry_delay=0)
    )

    # This takes every exchange, queue and binding.
    occurrence = scheduler.dispatch("SendEmailJob")
    occurrence.wait_for_dead_letter()
    assert occurrence.wait_until_finished().log_messages.count("ran") == 2
    worker.stop()
    # The broker refuses a declaration that differs from what exists.
    broker.declare()
    broker.channel.queue_declare(
        f"scheduled_jobs_queue.{scheduler.worker_id}.sendemail.wildcard",
        durable=True,
        arguments=amqp.JOB_QUEUE_ARGUMENTS | broker.queue_arguments,
    )


def test_a_deleted_job_queue_is_declared_and_consumed_again(scheduler, broker, start_worker):
    start_worker(lambda worker: worker.add_job("MailJob", succeed))
    scheduler.dispatch("MailJob").wait_until_finished()

    broker.channel.queue_delete(amqp.job_queue(f"{scheduler.worker_id}.mail.*"))

    scheduler.wait_until(
        lambda: broker.count_consumers(f"{scheduler.worker_id}.mail.*"), "a new consumer"
    )
    assert scheduler.dispatch("MailJob").wait_until_finished().status is Status.COMPLETED


def test_a_busy_worker_leaves_a_backlog_to_its_replicas(scheduler, start_worker):
    worker = start_worker(
        lambda worker: worker.add_job("ExportJob", hang), max_parallel_jobs=2, shutdown_timeout=0
    )

    occurrences = [scheduler.dispatch("ExportJob") for _ in range(20)]
    occurrences[1].wait_for_log("started")

    assert scheduler.count_queued("ExportJob") >= 14
    worker.stop()
    scheduler.wait_until_queued("ExportJob", 20)
