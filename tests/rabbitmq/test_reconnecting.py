"""A worker outlives the loss of RabbitMQ or Redis."""

import signal
import time

import pytest

from tests.support import amqp
from tests.support.jobs import hang, succeed, wait_at
from tests.support.messages import Kind, Status
from tests.support.scheduler import KEY_PREFIX


def mail_app(worker):
    worker.add_job("MailJob", succeed)


def wait_for_another_connection(waiter, proxy):
    seen = proxy.connections_seen
    waiter.until(lambda: proxy.connections_seen > seen, "the worker to try to connect")


def cancel_a_job(scheduler):
    occurrence = scheduler.dispatch("ExportJob")
    occurrence.wait_for_log("started")
    occurrence.cancel()
    return occurrence.wait_until_finished()


def test_after_an_outage_it_declares_and_registers_again(
    scheduler, broker, start_worker, start_proxy, waiter
):
    proxy = start_proxy(broker.server.port)
    start_worker(mail_app, rabbitmq_url=broker.url(port=proxy.port), heartbeat_interval=60)
    scheduler.wait_for(Kind.HEARTBEAT)
    pattern = f"{scheduler.worker_id}.mail.*"

    proxy.go_down()
    wait_for_another_connection(waiter, proxy)
    broker.channel.queue_delete(amqp.job_queue(pattern))
    proxy.restore()

    first, second = scheduler.wait_for(Kind.REGISTRATION, 2)
    assert second["instanceId"] == first["instanceId"]
    scheduler.wait_for(Kind.HEARTBEAT, 2)
    assert scheduler.dispatch("MailJob").wait_until_finished().status is Status.COMPLETED


def test_heartbeats_from_an_outage_are_not_sent_late(
    scheduler, broker, start_worker, start_proxy, waiter
):
    """The scheduler removes an instance whose latest heartbeat is old."""
    proxy = start_proxy(broker.server.port)
    start_worker(
        lambda worker: worker.add_job("ExportJob", hang),
        rabbitmq_url=broker.url(port=proxy.port),
        heartbeat_interval=0.05,
        job_heartbeat_interval=0.05,
    )
    occurrence = scheduler.dispatch("ExportJob")
    occurrence.wait_for_job_heartbeats(1)

    proxy.go_down()
    down_at = time.time()
    for _ in range(3):
        wait_for_another_connection(waiter, proxy)
    up_at = time.time()
    proxy.restore()
    scheduler.wait_for_heartbeat(lambda beat: beat.time("timestamp") > up_at)
    occurrence.wait_for_job_heartbeats(1)

    moments = [beat.time("timestamp") for beat in scheduler.heartbeats]
    moments += [beat.time("messageTimestamp") for beat in occurrence.job_heartbeats]
    assert [moment for moment in moments if down_at < moment < up_at - 0.001] == []


def test_an_outcome_that_was_lost_on_the_way_still_arrives(
    scheduler, broker, start_worker, start_proxy, waiter, gate
):
    proxy = start_proxy(broker.server.port)
    worker = start_worker(
        lambda worker: worker.add_job("ExportJob", wait_at(gate)),
        rabbitmq_url=broker.url(port=proxy.port),
    )
    occurrence = scheduler.dispatch("ExportJob")
    occurrence.allow_another_run()
    occurrence.wait_for_log("started")

    proxy.swallow()
    gate.open()
    waiter.until(lambda: b"endTime" in proxy.swallowed, "the final status to be sent")
    proxy.restore()
    proxy.cut()

    assert occurrence.wait_until_finished().status is Status.COMPLETED
    # The redelivery is ahead of this one in the queue.
    scheduler.dispatch("ExportJob").wait_until_finished()
    worker.stop()
    assert occurrence.status is Status.COMPLETED
    assert scheduler.count_queued("ExportJob") == 0


@pytest.mark.slow
def test_a_running_job_survives_a_restart_of_rabbitmq(scheduler, broker, start_worker, gate, runs):
    worker = start_worker(lambda worker: worker.add_job("ExportJob", runs.noting(wait_at(gate))))
    occurrence = scheduler.dispatch("ExportJob")
    occurrence.wait_for_log("started")

    broker.server.stop()
    broker.server.start()
    scheduler.wait_for(Kind.REGISTRATION, 2)
    # The redelivery is ahead of this one in the queue.
    scheduler.dispatch("ExportJob").wait_for_log("started")
    gate.open()

    assert occurrence.wait_until_finished().status is Status.COMPLETED
    worker.stop()
    assert runs.count(occurrence) == 1
    assert scheduler.count_queued("ExportJob") == 0


def test_a_worker_can_be_stopped_while_rabbitmq_is_away(
    scheduler, broker, start_worker, start_proxy, waiter
):
    proxy = start_proxy(broker.server.port)
    worker = start_worker(
        lambda worker: worker.add_job("ExportJob", hang),
        rabbitmq_url=broker.url(port=proxy.port),
        shutdown_timeout=0.1,
    )
    scheduler.dispatch("ExportJob").wait_for_log("started")
    proxy.go_down()
    wait_for_another_connection(waiter, proxy)

    worker.stop()

    scheduler.wait_until_queued("ExportJob", 1)


def test_a_silent_broker_holds_up_no_cancel(scheduler, broker, start_worker, start_proxy, waiter):
    proxy = start_proxy(broker.server.port)
    worker = start_worker(
        lambda worker: worker.add_job("ExportJob", hang),
        rabbitmq_url=broker.url(port=proxy.port),
        job_heartbeat_interval=0.1,
    )
    occurrence = scheduler.dispatch("ExportJob")
    occurrence.wait_for_log("started")
    proxy.swallow()
    waiter.until(lambda: occurrence.id.encode() in proxy.swallowed, "a beat to go unconfirmed")

    occurrence.cancel()

    worker.wait_for_output("stopped by cancelled")


def test_a_redis_connection_that_goes_silent_is_replaced(
    scheduler, redis_server, start_worker, start_proxy, waiter
):
    proxy = start_proxy(redis_server.port)
    start_worker(
        lambda worker: worker.add_job("ExportJob", hang),
        redis_url=redis_server.url(port=proxy.port),
    )
    channel = f"{KEY_PREFIX}cancellation_channel"

    def count_subscribers():
        return scheduler.redis.pubsub_numsub(channel)[0][1]

    waiter.until(count_subscribers, "the worker to subscribe")
    proxy.swallow()
    proxy.restore()

    # Redis never learns that the first one has gone.
    waiter.until(lambda: count_subscribers() == 2, "the worker to subscribe again")
    assert cancel_a_job(scheduler).status is Status.CANCELLED


def test_jobs_run_while_redis_is_away_and_cancels_work_once_it_is_back(
    scheduler, redis_server, start_worker
):
    def app(worker):
        worker.add_job("MailJob", succeed)
        worker.add_job("ExportJob", hang)

    start_worker(app)
    assert cancel_a_job(scheduler).status is Status.CANCELLED

    redis_server.stop()
    assert scheduler.dispatch("MailJob").wait_until_finished().status is Status.COMPLETED
    redis_server.start()

    assert cancel_a_job(scheduler).status is Status.CANCELLED


def test_a_worker_starts_without_redis_and_picks_it_up_later(
    scheduler, redis_server, start_worker, start_proxy
):
    proxy = start_proxy(redis_server.port)
    proxy.go_down()

    worker = start_worker(
        lambda worker: worker.add_job("ExportJob", hang),
        redis_url=redis_server.url(port=proxy.port),
        startup_timeout=3,
    )

    worker.wait_for_output(f"127.0.0.1:{proxy.port}")
    proxy.restore()
    assert cancel_a_job(scheduler).status is Status.CANCELLED


def test_a_link_that_is_cut_as_the_worker_leaves_is_no_error(
    scheduler, broker, start_worker, start_proxy
):
    proxy = start_proxy(broker.server.port)
    worker = start_worker(mail_app, rabbitmq_url=broker.url(port=proxy.port))
    scheduler.dispatch("MailJob").wait_until_finished()

    proxy.swallow()
    worker.send_signal(signal.SIGTERM)
    scheduler.wait_until(
        lambda: worker.exit_code is not None or b"\0<\0\n" in proxy.swallowed, "basic.qos"
    )
    proxy.cut()

    assert worker.wait_for_exit() == 0
    assert "Traceback" not in worker.output


def test_a_login_that_redis_refuses_after_the_start_stops_no_job(
    scheduler, redis_server, start_worker, start_proxy, waiter
):
    proxy = start_proxy(redis_server.port)
    proxy.go_down()
    worker = start_worker(mail_app, redis_url=f"redis://:wrong@127.0.0.1:{proxy.port}")

    proxy.restore()
    wait_for_another_connection(waiter, proxy)
    wait_for_another_connection(waiter, proxy)

    assert scheduler.dispatch("MailJob").wait_until_finished().status is Status.COMPLETED
    worker.stop()
