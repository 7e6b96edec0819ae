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
    scheduler.dispatch("MailJob", "fail")
    scheduler.wait_until(broker.count_delayed, "the retry to wait")
    running = scheduler.dispatch("ExportJob")
    running.wait_for_log("started")

    broker.channel.queue_delete(amqp.job_queue(f"{scheduler.worker_id}.mail.*"))

    worker.wait_for_output("Connected to RabbitMQ's queue")
    gate.open()
    for occurrence in (running, scheduler.dispatch("MailJob")):
        assert occurrence.wait_until_finished().status is Status.COMPLETED
    worker.stop()
    assert running.log_messages.count("started") == 1
    assert "dropped a redelivery" not in worker.output  # The other queue kept its delivery.
    assert "No connection" not in worker.output
    assert broker.count_delayed() == 1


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

    worker.wait_for_output("Connected to RabbitMQ's queue")
    gate.open()
    assert scheduler.dispatch("ExportJob").wait_until_finished().status is Status.COMPLETED


def test_a_queue_that_comes_back_with_other_settings_stops_no_other(
    scheduler, broker, start_worker, start_proxy, port, get
):
    def app(worker):
        worker.add_job("MailJob", succeed)
        worker.add_job("ExportJob", succeed)

    proxy = start_proxy(broker.server.port)
    worker = start_worker(app, rabbitmq_url=broker.url(port=proxy.port), health_port=port)
    queue = amqp.job_queue(f"{scheduler.worker_id}.mail.*")
    proxy.go_down()
    broker.channel.queue_delete(queue)
    broker.channel.queue_declare(queue, durable=True)
    proxy.restore()

    assert scheduler.dispatch("ExportJob").wait_until_finished().status is Status.COMPLETED
    worker.wait_for_output(f"Cannot use RabbitMQ's queue {queue}: A queue or exchange has other")
    scheduler.wait_until(lambda: queue in get("/readyz").text, "the probe to name the queue")


def test_a_queue_that_does_not_answer_holds_up_no_other(scheduler, start_worker, gate):
    """As while a quorum queue elects a leader."""

    def app(worker):
        import asyncio

        from milvaion_worker.transports.rabbitmq import queue_channel, subscription

        consume = subscription.QueueSubscription._consume

        async def consume_late(self):
            if ".export." in self.queue.name:
                await asyncio.to_thread(gate.wait)
            return await consume(self)

        subscription.QueueSubscription._consume = consume_late
        queue_channel.SILENT_AFTER = 0.5
        worker.add_job("ExportJob", succeed)
        worker.add_job("MailJob", succeed)

    worker = start_worker(app)
    late = scheduler.dispatch("ExportJob")

    assert scheduler.dispatch("MailJob").wait_until_finished().status is Status.COMPLETED
    worker.wait_for_output(".export.wildcard: it did not answer in time")
    gate.open()
    assert late.wait_until_finished().status is Status.COMPLETED
    worker.wait_for_output(".export.wildcard again")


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
