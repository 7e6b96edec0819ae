"""What is particular to waits on RabbitMQ. `tests/fleet/test_waits.py` has the rest."""

import json
import time
import uuid

import pytest

from tests.support import amqp
from tests.support.messages import Status
from tests.support.rabbitmq_server import USER_WITHOUT_DELAYS
from tests.support.waits import waiting_app


def test_a_retry_reaches_its_queue_only_when_it_is_due_since_other_sdks_would_run_it(
    scheduler, start_worker
):
    start_worker(waiting_app(3.5))

    occurrence = scheduler.dispatch("RetryJob").wait_until_finished()

    (retry,) = occurrence.retries
    published_at = time.time() - (time.monotonic() - retry.received_at)
    assert published_at >= occurrence.starts[0].time("startTime") + 3.5
    assert "Redelivery" not in {log["category"] for log in occurrence.logs}


@pytest.mark.parametrize("queue_type", ["quorum"])
def test_hops_use_up_no_delivery_limit(scheduler, broker, start_worker):
    policy = ("--vhost", broker.vhost, scheduler.worker_id)
    broker.server.ctl("set_policy", *policy, scheduler.worker_id, '{"delivery-limit": 1}')
    start_worker(waiting_app(5), wait_heartbeat_interval=1)

    occurrence = scheduler.dispatch("RetryJob").wait_until_finished()

    assert (occurrence.result, occurrence.dead_letters) == ("retry 1", [])
    assert len(occurrence.job_heartbeats) >= 2


def test_a_job_that_another_release_has_queued_early_goes_to_wait_in_the_broker(
    scheduler, broker, start_worker
):
    start_worker(waiting_app(1))
    occurrence = scheduler.expect(str(uuid.uuid4()), str(uuid.uuid4()))
    body = json.dumps({"id": occurrence.job_id, "jobNameInWorker": "RetryJob"})
    headers = {"OccurrenceId": occurrence.id, "x-not-before": str(int(1000 * time.time()) + 10**6)}

    broker.publish("", amqp.job_queue(f"{scheduler.worker_id}.retry.*"), body, headers=headers)

    scheduler.wait_until(lambda: broker.count_by_hop() == {215: 1}, "its first hop")
    scheduler.catch_up()
    assert (len(occurrence.job_heartbeats), occurrence.starts) == (1, [])


def test_an_instance_sends_on_the_hops_of_a_job_that_it_does_not_know(
    scheduler, broker, start_worker
):
    first = start_worker(waiting_app(4), wait_heartbeat_interval=1)
    occurrence = scheduler.dispatch("RetryJob")
    first.wait_for_output("runs again in")
    first.stop()

    start_worker(lambda worker: worker.add_job("OtherJob", lambda ctx: None))

    scheduler.wait_until_queued("RetryJob", 1)
    scheduler.catch_up()
    assert occurrence.final_statuses == []


def test_a_policy_that_changes_the_routing_key_is_named_and_costs_no_job(
    scheduler, broker, start_worker
):
    policy = (scheduler.worker_id, scheduler.worker_id, '{"dead-letter-routing-key": "dead"}')
    broker.server.ctl("set_policy", "--vhost", broker.vhost, *policy)
    worker = start_worker(waiting_app(1.5))

    for _ in range(2):
        assert scheduler.dispatch("RetryJob").wait_until_finished().result == "retry 1"

    assert worker.output.count("a dead-letter-routing-key") == 1


@pytest.mark.slow
def test_a_policy_that_deletes_unused_queues_spares_those_of_a_running_worker(
    scheduler, broker, start_worker
):
    def app(worker):
        from milvaion_worker.transports.rabbitmq import hop_consumer

        hop_consumer._TOUCH_EVERY = 1
        waiting_app(20)(worker)

    start_worker(app)
    policy = (scheduler.worker_id, scheduler.worker_id, '{"expires": 5000}')
    broker.server.ctl("set_policy", "--vhost", broker.vhost, *policy)

    occurrence = scheduler.dispatch("RetryJob").wait_until_finished()

    assert occurrence.result == "retry 1"
    assert occurrence.seconds_between_starts >= 20


def test_an_ended_hop_of_a_long_wait_outlasts_a_restart_outside_the_job_queue(
    scheduler, broker, start_worker
):
    worker = start_worker(waiting_app(3600), wait_heartbeat_interval=4)
    for seconds in (3600, 60):
        scheduler.dispatch("DeferJob", seconds)
    worker.wait_for_output("runs again in", 2)

    worker.stop()

    expected = {"ended_300s": 1, "ended_20s": 1}
    scheduler.wait_until(lambda: broker.count_by_hop() == expected, "the hops to end")


def test_a_deleted_delay_queue_is_declared_again(scheduler, broker, start_worker):
    start_worker(waiting_app(0.5))
    broker.channel.queue_delete(broker.delay_queues[1])

    assert scheduler.dispatch("RetryJob").wait_until_finished().result == "retry 1"


@pytest.mark.slow
def test_a_due_job_whose_queue_is_gone_goes_on_hopping_until_it_is_back(
    scheduler, broker, start_worker
):
    first = start_worker(waiting_app(5))
    occurrence = scheduler.dispatch("RetryJob")
    first.wait_for_output("runs again in")
    other = start_worker(lambda worker: worker.add_job("OtherJob", lambda ctx: None))
    first.stop()
    queue = amqp.job_queue(f"{scheduler.worker_id}.retry.*")
    broker.channel.queue_delete(queue)

    scheduler.wait_until(lambda: len(occurrence.retries) >= 2, "two tries to queue it")
    other.stop()
    assert other.output.count(f"{queue} is missing, down or full") == 1
    start_worker(waiting_app(5))

    assert occurrence.wait_until_finished().result == "retry 1"


def test_a_worker_that_may_not_create_delay_queues_says_so_and_holds_its_retries(
    scheduler, broker, start_worker, start_script, tmp_path, port, get
):
    url = broker.url(user=USER_WITHOUT_DELAYS)
    script = tmp_path / "app.py"
    script.write_text(
        "from milvaion_worker import Worker, WorkerOptions\n"
        "worker = Worker(WorkerOptions.from_env())\n"
    )
    worker = start_worker(waiting_app(2), rabbitmq_url=url, health_port=port)

    occurrence = scheduler.dispatch("RetryJob").wait_until_finished()
    check = start_script(
        "-m", "milvaion_worker", "check", script, wait=False, env={"MILVAION_RABBITMQ_URL": url}
    )

    assert (occurrence.status, get("/readyz").status_code) == (Status.COMPLETED, 200)
    assert occurrence.seconds_between_starts >= 2
    assert worker.output.count("jobs wait in the worker") == 1
    assert check.wait_for_exit() == 0
    assert "warn  waits     The worker cannot use the queues" in check.output
