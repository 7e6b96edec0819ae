"""Waits that the broker holds, as a series of hops."""

import signal

import pytest

from milvaion_worker.transports.interface import MOST_HELD
from tests.support.jobs import hang
from tests.support.messages import Status
from tests.support.waits import waiting_app

everywhere = pytest.mark.parametrize(
    ("transport", "queue_type"),
    [
        ("rabbitmq", "classic"),
        ("rabbitmq", "quorum"),
        pytest.param("kafka", "", marks=pytest.mark.real_kafka),
    ],
)


@pytest.fixture
def wait_until_delayed(scheduler, broker):
    """It also waits for the ack of the message that ran, which a kill would else redeliver."""

    def wait(count=1):
        scheduler.wait_until(
            lambda: broker.count_delayed() >= count and not broker.count_unacknowledged(),
            f"{count} job(s) to wait in the broker",
        )

    return wait


@pytest.mark.slow
@everywhere
def test_more_waiting_jobs_than_an_instance_holds_keep_back_no_job_and_no_short_retry(
    scheduler, start_worker
):
    worker = start_worker(waiting_app(1, hops=False))
    job_id = "019b7a10-5c2e-7d41-9a63-000000000005"  # On Kafka, all share one partition.
    for _ in range(MOST_HELD + 100):
        scheduler.dispatch("DeferJob", 3600, job_id=job_id)
    worker.wait_for_output("runs again in 3600", MOST_HELD + 100)

    retried = scheduler.dispatch("RetryJob", job_id=job_id).wait_until_finished()
    scheduler.dispatch("DeferJob", 0.1, job_id=job_id).wait_until_running(attempt=2)

    assert (retried.status, retried.result) == (Status.COMPLETED, "retry 1")


@everywhere
@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM])
def test_a_wait_keeps_its_due_time_and_retry_count_when_its_worker_ends(
    scheduler, start_worker, mortal, wait_until_delayed, ending
):
    first = start_worker(waiting_app(6), **mortal)
    occurrence = scheduler.dispatch("RetryJob")
    wait_until_delayed()

    first.send_signal(ending)
    first.wait_for_exit()
    start_worker(waiting_app(6), **mortal)

    assert occurrence.wait_until_finished().result == "retry 1"
    assert occurrence.seconds_between_starts >= 6


@pytest.mark.slow
@everywhere
def test_a_wait_keeps_its_due_time_and_retry_count_when_the_broker_restarts(
    scheduler, broker, start_worker, wait_until_delayed
):
    start_worker(waiting_app(30))
    occurrence = scheduler.dispatch("RetryJob")
    wait_until_delayed()
    scheduler.catch_up()

    broker.server.stop()
    broker.server.start()

    scheduler.wait_until(lambda: occurrence.final_statuses, "the retry", timeout=90)
    assert occurrence.result == "retry 1"
    assert occurrence.seconds_between_starts >= 30


@everywhere
def test_a_waiting_job_that_is_cancelled_before_a_restart_never_runs(
    scheduler, broker, start_worker, wait_until_delayed
):
    def app(worker):
        waiting_app(600)(worker)
        worker.add_job("ExportJob", hang)

    first = start_worker(app, wait_heartbeat_interval=6)
    waiting, running = scheduler.dispatch("RetryJob"), scheduler.dispatch("ExportJob")
    running.wait_for_log("started")
    scheduler.wait_until(broker.count_delayed, "the job to wait in the broker")

    waiting.cancel()
    running.cancel()  # Its ending shows that the instance has heard the earlier cancel.
    running.wait_until_finished()
    first.stop()
    second = start_worker(app)

    assert waiting.wait_until_finished().status is Status.CANCELLED
    second.stop()
    assert (len(waiting.starts), waiting.status) == (1, Status.CANCELLED)
    assert broker.count_delayed() == scheduler.count_queued("RetryJob") == 0


@everywhere
def test_a_waiting_job_gets_heartbeats_while_its_queue_is_backed_up_and_none_after_its_end(
    scheduler, start_worker, wait_until_delayed
):
    def app(worker):
        waiting_app(600)(worker)
        worker.add_job("Defer", hang)  # It shares the queue of DeferJob.

    worker = start_worker(app, wait_heartbeat_interval=2.5, max_parallel_jobs=1, shutdown_timeout=0)
    waiting = scheduler.dispatch("DeferJob")
    wait_until_delayed()
    for _ in range(10):
        scheduler.dispatch("Defer")

    waiting.wait_for_job_heartbeats(2)
    waiting.cancel()

    waiting.wait_until_finished()
    worker.stop()
    assert (len(waiting.starts), waiting.status) == (1, Status.CANCELLED)


@pytest.mark.parametrize("transport", ["rabbitmq"])
def test_a_retry_just_after_a_new_connection_to_redis_is_not_held_like_a_redelivery(
    scheduler, start_worker, claims
):
    start_worker(waiting_app(2))
    scheduler.dispatch("RetryJob").wait_until_finished()
    connections = {each["id"] for each in scheduler.redis.client_list("normal")}
    for each in scheduler.redis.client_list("normal"):
        if each["cmd"].startswith("evalsha"):
            assert scheduler.redis.client_kill_filter(_id=each["id"])

    occurrence = scheduler.dispatch("RetryJob").wait_until_finished()

    assert {each["id"] for each in scheduler.redis.client_list("normal")} - connections
    assert "Redelivery" not in {log["category"] for log in occurrence.logs}
    assert claims.of(occurrence)[-1] == {b"owner": b"done"}


def test_a_jobs_own_zombie_timeout_shortens_its_hops(scheduler, broker, start_worker):
    start_worker(waiting_app(3600))

    scheduler.dispatch("DeferJob")
    scheduler.dispatch("DeferJob", zombieTimeoutMinutes=1)

    expected = {40: 1, 215: 1}
    scheduler.wait_until(lambda: broker.count_by_hop() == expected, f"the hops {expected}")


@everywhere
def test_stop_when_empty_waits_for_a_job_that_waits_in_the_broker(
    scheduler, start_worker, wait_until_delayed
):
    first = start_worker(waiting_app(6))
    occurrence = scheduler.dispatch("RetryJob")
    wait_until_delayed()
    first.stop()

    worker = start_worker(waiting_app(6), stop_when_empty=True)

    assert worker.wait_for_exit() == 0
    assert occurrence.result == "retry 1"


def test_the_metrics_and_check_count_the_jobs_that_wait_in_the_broker(
    scheduler, start_worker, start_script, wait_until_delayed, tmp_path, port, get
):
    script = tmp_path / "app.py"
    script.write_text(
        "from milvaion_worker import Worker, WorkerOptions\n"
        "worker = Worker(WorkerOptions.from_env())\n"
        "worker.add_job('DeferJob', lambda ctx: None)\n"
    )
    start_worker(waiting_app(3600), health_port=port)
    for seconds in (3600, 3600, 150):
        scheduler.dispatch("DeferJob", seconds)
    wait_until_delayed(3)

    check = start_script("-m", "milvaion_worker", "check", script, wait=False)

    assert check.wait_for_exit() == 0
    assert "ok    waits     3 job(s) wait in " in check.output
    scheduler.wait_until(
        lambda: "\nmilvaion_fleet_jobs_delayed 3.0\n" in get("/metrics").text, "the metric"
    )
