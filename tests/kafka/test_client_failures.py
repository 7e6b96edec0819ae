"""On the mock cluster, since a real broker cannot be told to give these answers."""

import os
import resource
import signal

import pytest
from confluent_kafka import KafkaError

from tests.support.jobs import succeed
from tests.support.kafka_mock import MockCluster
from tests.support.messages import Status

_NOBODY = 65534


@pytest.fixture
def kafka_server():
    return MockCluster()


@pytest.fixture
def start(broker, start_worker, readiness):
    def start(prepare=lambda: None):
        def app(worker):
            prepare()
            worker.add_job("MailJob", succeed)

        kafka = broker.options(client_config={"session.timeout.ms": 2000})
        return start_worker(app, kafka=kafka, health_port=readiness.port, heartbeat_interval=1)

    return start


def assert_takes_jobs(scheduler, readiness):
    assert scheduler.dispatch("MailJob").wait_until_finished().status is Status.COMPLETED
    readiness.wait_until_ready()


@pytest.mark.one_case
@pytest.mark.parametrize(
    ("request_name", "error"),
    [("OffsetFetch", KafkaError.UNKNOWN), ("ListOffsets", KafkaError.NOT_LEADER_FOR_PARTITION)],
)
def test_a_member_of_the_group_that_never_begins_to_fetch_is_unready_and_replaced(
    scheduler, kafka_server, start, readiness, waiter, request_name, error
):
    def is_unready_until_replaced():
        assert readiness.why_not()
        return "Replacing the consumer" in worker.output

    kafka_server.refuse(request_name, error, times=10_000)
    worker = start()

    waiter.until(is_unready_until_replaced, "a new member")
    readiness.wait_for("has not begun to fetch")
    kafka_server.stop_refusing(request_name)

    assert_takes_jobs(scheduler, readiness)


def test_a_group_that_refuses_the_first_join_ends_the_worker(kafka_server, start):
    kafka_server.refuse("JoinGroup", KafkaError.GROUP_AUTHORIZATION_FAILED, times=100)

    worker = start()

    assert worker.wait_for_exit() == 1
    assert "Kafka refused the group" in worker.output


@pytest.mark.slow
def test_a_denial_that_the_cluster_does_not_explain_is_logged_and_tried_again(
    scheduler, kafka_server, start, readiness
):
    worker = start()
    assert_takes_jobs(scheduler, readiness)

    kafka_server.refuse("Fetch", KafkaError.TOPIC_AUTHORIZATION_FAILED, times=10_000)
    worker.wait_for_output("Taking no jobs until this is put right: Kafka denied a request")
    readiness.wait_for("Kafka denied a request")
    kafka_server.stop_refusing("Fetch")

    assert_takes_jobs(scheduler, readiness)


@pytest.mark.slow
def test_a_fatal_consumer_error_while_no_thread_can_start_does_not_end_the_worker(
    scheduler, kafka_server, start, readiness
):
    def prepare():
        user, limits = os.getuid(), resource.getrlimit(resource.RLIMIT_NPROC)

        def forbid_threads(*_):
            resource.setrlimit(resource.RLIMIT_NPROC, (1, limits[1]))
            os.setresuid(user or _NOBODY, user or _NOBODY, user)  # The limit spares root.
            print("<no threads>", flush=True)

        def allow_threads(*_):
            os.setresuid(user, user, user)
            resource.setrlimit(resource.RLIMIT_NPROC, limits)

        signal.signal(signal.SIGUSR1, forbid_threads)
        signal.signal(signal.SIGUSR2, allow_threads)

    worker = start(prepare)
    assert_takes_jobs(scheduler, readiness)
    worker.send_signal(signal.SIGUSR1)
    worker.wait_for_output("<no threads>")

    kafka_server.refuse("Heartbeat", KafkaError.FENCED_INSTANCE_ID)
    readiness.wait_for("can't start new thread")
    kafka_server.refuse("Produce", KafkaError.OUT_OF_ORDER_SEQUENCE_NUMBER)
    worker.wait_for_output("Replacing the Kafka producer: this process is at its limit")
    worker.send_signal(signal.SIGUSR2)

    assert_takes_jobs(scheduler, readiness)
    worker.stop()


def test_a_commit_is_tried_again_and_shown_only_if_it_keeps_failing(
    scheduler, broker, kafka_server, start, readiness
):
    worker = start()
    kafka_server.refuse("OffsetCommit", KafkaError.REBALANCE_IN_PROGRESS, times=3)
    assert_takes_jobs(scheduler, readiness)
    scheduler.wait_until(lambda: broker.lag() == 0, "the commit")
    assert "commit" not in worker.output

    kafka_server.refuse("OffsetCommit", KafkaError.INVALID_COMMIT_OFFSET_SIZE, times=1000)
    scheduler.dispatch("MailJob")
    readiness.wait_for(f"Kafka takes no commits for {broker.jobs}")
    worker.wait_for_output("Commit offset data size is not valid")
    kafka_server.stop_refusing("OffsetCommit")

    scheduler.wait_until(lambda: broker.lag() == 0, "the commit")
    readiness.wait_until_ready()
