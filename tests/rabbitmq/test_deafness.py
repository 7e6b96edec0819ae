"""Whatever stops the deliveries, the worker notices and gets them going again."""

import pytest

from tests.support import amqp
from tests.support.jobs import fail, succeed, wait_at
from tests.support.messages import Status


@pytest.mark.parametrize("queue_type", ["classic", "quorum"])
def test_a_deleted_queue_is_made_anew_and_a_waiting_retry_survives_it(
    scheduler, broker, start_worker, gate
):
    def app(worker):
        worker.add_job("ExportJob", wait_at(gate))
        worker.add_job("MailJob", lambda ctx: fail(ctx) if ctx.data else None, base_retry_delay=600)

    worker = start_worker(app, max_parallel_jobs=1)
    retried = scheduler.dispatch("MailJob", "fail")
    retried.wait_for_log("Retrying")
    running = scheduler.dispatch("ExportJob")
    running.wait_for_log("started")

    broker.channel.queue_delete(amqp.job_queue(f"{scheduler.worker_id}.mail.*"))

    worker.wait_for_output("Connected to RabbitMQ")
    gate.open()
    for occurrence in (running, scheduler.dispatch("MailJob")):
        assert occurrence.wait_until_finished().status is Status.COMPLETED
    worker.stop()
    assert running.log_messages.count("started") == 1
    scheduler.wait_until_queued("MailJob", 1)


def test_a_queue_that_is_deleted_while_the_worker_is_too_busy_to_consume_is_made_anew(
    scheduler, broker, start_worker, gate
):
    worker = start_worker(
        lambda worker: worker.add_job("ExportJob", wait_at(gate)), max_parallel_jobs=1
    )
    pattern = f"{scheduler.worker_id}.export.*"
    scheduler.dispatch("ExportJob").wait_for_log("started")
    scheduler.dispatch("ExportJob")
    scheduler.wait_until(lambda: broker.count_consumers(pattern) == 0, "the worker to pause")

    broker.channel.queue_delete(amqp.job_queue(pattern))

    worker.wait_for_output("Connected to RabbitMQ")
    gate.open()
    assert scheduler.dispatch("ExportJob").wait_until_finished().status is Status.COMPLETED


def test_an_outcome_whose_queue_was_deleted_is_not_dropped(scheduler, broker, start_worker, gate):
    start_worker(lambda worker: worker.add_job("ExportJob", wait_at(gate)))
    occurrence = scheduler.dispatch("ExportJob")
    occurrence.wait_for_log("started")

    broker.channel.queue_delete("job_status_updates_queue")
    gate.open()

    assert occurrence.wait_until_finished().status is Status.COMPLETED


def test_a_link_that_swallows_traffic_is_replaced(scheduler, broker, start_worker, start_proxy):
    proxy = start_proxy(broker.server.port)
    worker = start_worker(
        lambda worker: worker.add_job("MailJob", succeed),
        rabbitmq_url=f"{broker.url(port=proxy.port)}?heartbeat=1",
    )
    scheduler.dispatch("MailJob").wait_until_finished()

    proxy.swallow()
    proxy.restore()

    assert scheduler.dispatch("MailJob").wait_until_finished().status is Status.COMPLETED
    assert "No connection to RabbitMQ" in worker.output
