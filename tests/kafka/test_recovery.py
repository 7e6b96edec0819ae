"""Workers and brokers come and go, and no job is lost."""

import contextlib
import signal
import time

import pytest

from milvaion_worker import WorkerOptions
from milvaion_worker.transports.kafka.lag_probe import LagProbe
from milvaion_worker.transports.kafka.topics import Topics
from tests.support.jobs import hang, succeed, wait_at
from tests.support.kafka_broker import ON_FIRST
from tests.support.messages import Status

QUICK_GROUP = {"session.timeout.ms": 3000}


@pytest.fixture
def is_empty(scheduler):
    """What `stop_when_empty` asks."""
    options = WorkerOptions(**scheduler.worker_options())
    topics = Topics(options)
    with contextlib.closing(LagProbe(options.kafka, topics.group)) as lag_probe:
        yield lambda: lag_probe.is_empty([topics.jobs, topics.retries])


@pytest.mark.slow
@pytest.mark.real_kafka
def test_three_workers_rolled_during_500_jobs_lose_none(scheduler, broker, start_worker):
    def start():
        return start_worker(
            # Long enough that each change finds jobs running, and more waiting.
            lambda worker: worker.add_job("MailJob", lambda ctx: time.sleep(0.1)),
            jobs_per_process=0,
            wait=False,
        )

    def dispatch(count):
        occurrences.extend(scheduler.dispatch("MailJob") for _ in range(count))

    occurrences = []
    broker.grow_job_topic(6)
    workers = [start() for _ in range(3)]
    broker.wait_until_shared_by(3)
    for _ in range(3):
        dispatch(50)
        leaving = workers.pop(0)
        workers.append(start())
        leaving.send_signal(signal.SIGTERM)
        dispatch(50)
        assert leaving.wait_for_exit() == 0
        workers[-1].wait_until_ready()
        dispatch(50)
        broker.wait_until_shared_by(3)
    dispatch(50)
    for occurrence in occurrences:
        occurrence.allow_another_run()  # Delivery is at least once.

    scheduler.wait_until(lambda: broker.lag() == 0, "the lag to reach zero")
    scheduler.catch_up()
    assert [occurrence.status for occurrence in occurrences] == [Status.COMPLETED] * 500
    assert len({each.final_statuses[0]["instanceId"] for each in occurrences}) > 3


def test_a_kill_behind_a_slow_job_reruns_only_what_was_not_finished(
    scheduler, broker, start_worker
):
    def start(export):
        def app(worker):
            worker.add_job("ExportJob", export)
            worker.add_job("MailJob", succeed)

        # Without Redis, only the commit can say what is finished.
        options = broker.options(client_config=QUICK_GROUP)
        return start_worker(app, kafka=options, redis_url=None, jobs_per_process=0)

    worker = start(hang)
    slow = scheduler.dispatch("ExportJob", job_id=ON_FIRST)
    quick = [scheduler.dispatch("MailJob", job_id=ON_FIRST) for _ in range(200)]
    scheduler.wait_until(lambda: broker.count_queued() == 1, "the quick jobs to be committed")
    assert broker.commits()[broker.jobs, 0] == (0, "mw1:0:1,200")

    worker.send_signal(signal.SIGKILL)
    start(succeed)

    scheduler.wait_until(lambda: broker.lag() == 0, "the lag to reach zero")
    assert len(slow.wait_until_finished().starts) == 2
    assert [len(occurrence.starts) for occurrence in quick] == [1] * 200


@pytest.mark.real_kafka
def test_a_worker_that_stops_has_committed_and_left_the_group(scheduler, broker, start_worker):
    worker = start_worker(lambda worker: worker.add_job("MailJob", succeed))
    broker.wait_until_shared_by(1)
    scheduler.dispatch("MailJob").wait_until_finished()

    worker.stop()

    assert (broker.assignments(), broker.lag()) == ([], 0)


@pytest.mark.slow
@pytest.mark.real_kafka
def test_a_job_that_ends_while_the_broker_restarts_is_reported(
    scheduler, broker, start_worker, gate, is_empty
):
    worker = start_worker(lambda worker: worker.add_job("ExportJob", wait_at(gate)))
    running = scheduler.dispatch("ExportJob")
    running.wait_for_log("started")
    assert not is_empty()

    broker.server.stop()
    try:
        gate.open()
        worker.wait_for_output("No connection to Kafka")
    finally:
        broker.server.start()

    assert running.wait_until_finished().status is Status.COMPLETED
    assert scheduler.dispatch("ExportJob").wait_until_finished().status is Status.COMPLETED
    scheduler.wait_until(lambda: broker.lag() == 0, "the lag to reach zero")
    scheduler.wait_until(is_empty, "the backlog to be empty")
    assert len(running.starts) == 1


def test_an_outcome_lost_on_the_way_is_sent_again(
    scheduler, broker, start_worker, gate, kafka_proxy
):
    start_worker(
        lambda worker: worker.add_job("ExportJob", wait_at(gate)),
        kafka=broker.options(port=kafka_proxy.port),
    )
    running = scheduler.dispatch("ExportJob")
    running.wait_for_log("started")

    kafka_proxy.swallow()
    gate.open()
    scheduler.wait_until(lambda: b"endTime" in kafka_proxy.swallowed, "the final status")
    assert (running.final_statuses, broker.lag()) == ([], 1)
    kafka_proxy.restore()
    kafka_proxy.cut()

    assert running.wait_until_finished().status is Status.COMPLETED
    scheduler.wait_until(lambda: broker.lag() == 0, "the lag to reach zero")
    assert len(running.starts) == 1


@pytest.mark.slow
def test_a_worker_cut_off_from_kafka_still_stops(scheduler, broker, start_worker, kafka_proxy):
    worker = start_worker(
        lambda worker: worker.add_job("ExportJob", hang),
        kafka=broker.options(port=kafka_proxy.port),
        shutdown_timeout=0.1,
    )
    scheduler.dispatch("ExportJob").wait_for_log("started")

    kafka_proxy.swallow()
    worker.stop()

    assert "1 job(s) could not be reported" in worker.output
    assert broker.count_queued() == 1
