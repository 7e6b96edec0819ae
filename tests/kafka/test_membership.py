"""A member that is stuck is replaced, and one that merely has no work is left alone."""

import re
import signal

import confluent_kafka
import pytest

from tests.support.jobs import succeed, wait_at
from tests.support.kafka_broker import ON_FIRST, ON_SECOND
from tests.support.messages import Status
from tests.support.network import HOST

QUICK_GROUP = {"session.timeout.ms": 2000, "reconnect.backoff.max.ms": 200}
OFFSET_COMMIT_V9 = b"\0\x08\0\x09"

needs_the_fault = pytest.mark.skipif(
    confluent_kafka.libversion()[0].startswith("2.10."),
    reason="librdkafka 2.10 does not get stuck in this way",
)


def app(worker):
    worker.add_job("MailJob", succeed)


@needs_the_fault
def test_an_outage_during_the_first_metadata_request_does_not_leave_the_worker_deaf(
    scheduler, broker, start_worker, kafka_proxy, readiness
):
    """About three times in four, librdkafka then stays in wait-metadata for five minutes."""
    one_topic_without_an_id = b"\x02" + bytes(16)
    name = bytes([len(broker.jobs) + 1]) + broker.jobs.encode()
    kafka = broker.options(port=kafka_proxy.port, client_config=QUICK_GROUP)

    def gets_stuck_and_recovers():
        kafka_proxy.go_down_at(one_topic_without_an_id + name + b"\0\0\0\0")
        worker = start_worker(app, kafka=kafka, health_port=readiness.port)
        worker.wait_for_output("No connection to Kafka")
        kafka_proxy.restore()

        assert scheduler.dispatch("MailJob").wait_until_finished().status is Status.COMPLETED
        readiness.wait_until_ready()
        worker.stop()
        return "join state wait-metadata" in worker.output

    assert any(gets_stuck_and_recovers() for _ in range(12))


@needs_the_fault
def test_a_member_that_a_stopping_broker_has_left_without_brokers_is_replaced(
    scheduler, broker, start_worker, kafka_proxy, readiness
):
    """librdkafka can then stay in the state query-coord."""
    address = bytes([len(HOST) + 1]) + HOST.encode() + kafka_proxy.port.to_bytes(4)
    list_of_one_broker = re.compile(b"\x02...." + re.escape(address) + b"\0\0", re.DOTALL)

    def list_no_brokers(answer):
        if int.from_bytes(answer[:4]) != len(answer) - 4:
            return answer
        frame = list_of_one_broker.sub(b"\x01", answer[4:])
        return len(frame).to_bytes(4) + frame

    config = QUICK_GROUP | {"topic.metadata.refresh.interval.ms": 500}
    kafka = broker.options(port=kafka_proxy.port, client_config=config)
    worker = start_worker(app, kafka=kafka, health_port=readiness.port)
    scheduler.dispatch("MailJob").wait_until_finished()

    kafka_proxy.edit_answer = list_no_brokers
    worker.wait_for_output(f"of {broker.jobs}: its client has dropped every broker's address")
    kafka_proxy.edit_answer = lambda answer: answer

    assert scheduler.dispatch("MailJob").wait_until_finished().status is Status.COMPLETED
    readiness.wait_until_ready()


def test_a_commit_that_gets_no_answer_stops_no_job_and_runs_none_twice(
    scheduler, broker, start_worker, kafka_proxy, readiness, gate, runs
):
    def app(worker):
        worker.add_job("ExportJob", runs.noting(wait_at(gate)))
        worker.add_job("MailJob", runs.noting(succeed))

    kafka = broker.options(port=kafka_proxy.port, client_config=QUICK_GROUP)
    worker = start_worker(app, kafka=kafka, health_port=readiness.port, redis_url=None)
    running = scheduler.dispatch("ExportJob", job_id=ON_FIRST)
    running.wait_for_log("started")
    kafka_proxy.swallow_from(OFFSET_COMMIT_V9)
    uncommitted = scheduler.dispatch("MailJob", job_id=ON_FIRST)
    scheduler.wait_until(lambda: OFFSET_COMMIT_V9 in kafka_proxy.swallowed, "the commit")
    kafka_proxy.restore()  # The link that has the commit stays silent.

    later = scheduler.dispatch("MailJob", job_id=ON_FIRST).wait_until_finished()
    # The worker is rightly unready for as long as a replaced consumer is blocked in that commit.
    kafka_proxy.cut(only_silent=True)
    readiness.wait_until_ready()
    gate.open()

    scheduler.wait_until(lambda: broker.lag() == 0, "the lag to reach zero")
    worker.stop()
    for occurrence in (running, uncommitted, later):
        assert (runs.count(occurrence), occurrence.status) == (1, Status.COMPLETED)


@pytest.mark.slow
def test_a_worker_is_unready_while_a_blocked_member_may_hold_partitions(
    scheduler, broker, start_worker, readiness, gate, tmp_path
):
    is_to_block, topic = tmp_path / "block", f'"{broker.jobs}"'

    def block_once(statistics):
        if topic in statistics and '"cgrp"' in statistics and is_to_block.exists():
            is_to_block.unlink()
            gate.wait()

    config = {"statistics.interval.ms": 200, "stats_cb": block_once}
    kafka = broker.options(client_config=QUICK_GROUP | config)
    worker = start_worker(app, kafka=kafka, health_port=readiness.port)
    scheduler.dispatch("MailJob").wait_until_finished()

    is_to_block.touch()

    worker.wait_for_output(f"A new consumer of {broker.jobs} has joined")
    assert "a call to its client has blocked" in readiness.why_not()
    gate.open()
    assert scheduler.dispatch("MailJob").wait_until_finished().status is Status.COMPLETED
    readiness.wait_until_ready()


@pytest.mark.slow
@pytest.mark.real_kafka
def test_a_member_without_partitions_stays_ready_through_a_rebalance(
    broker, start_worker, readiness, waiter
):
    def start(**options):
        config = {
            "session.timeout.ms": 3000,
            "statistics.interval.ms": 2000,
            "stats_cb": lambda text: '"cgrp"' in text and print("<statistics>", flush=True),
        }
        return start_worker(app, kafka=broker.options(client_config=config), **options)

    def is_ready_for_longer_than_a_stuck_member_would_be():
        assert readiness.why_not() == ""
        return spare.output.count("<statistics>") >= reports + 8

    owners = [start(), start()]
    broker.wait_until_shared_by(2)
    spare = start(health_port=readiness.port)
    broker.wait_until_shared_by(3)
    readiness.wait_until_ready()
    assert broker.assignments().count(set()) == 2
    reports = spare.output.count("<statistics>")

    owners.append(start(wait=False))

    waiter.until(is_ready_for_longer_than_a_stuck_member_would_be, "the user's own statistics")
    broker.wait_until_shared_by(4)
    assert not [worker for worker in (*owners, spare) if "Replacing" in worker.output]


@pytest.mark.slow
@pytest.mark.real_kafka
def test_members_outwait_a_rebalance_that_a_dead_member_holds_up(
    scheduler, broker, start_worker, readiness, waiter, gate
):
    """Meanwhile one member waits in a commit, and the others for the answer to their join."""

    def start(session_timeout_ms, **options):
        kafka = broker.options(client_config={"session.timeout.ms": session_timeout_ms})
        return start_worker(
            lambda worker: worker.add_job("ExportJob", wait_at(gate)), kafka=kafka, **options
        )

    def is_ready_until_the_group_settles():
        assert readiness.why_not() == ""
        return len(broker.assignments()) == 6

    survivor, dead = start(3000, health_port=readiness.port), start(15_000)
    broker.wait_until_shared_by(2)
    readiness.wait_until_ready()
    dead.send_signal(signal.SIGKILL)
    for job_id in (ON_FIRST, ON_SECOND):
        scheduler.dispatch("ExportJob", job_id=job_id)
    survivor.wait_for_output(": started")

    newcomer = start(3000)
    waiter.until(lambda: not broker.assignments(), "the rebalance to begin")
    gate.open()

    waiter.until(is_ready_until_the_group_settles, "the rebalance to end")
    assert "Replacing" not in survivor.output + newcomer.output


def test_a_client_id_need_not_be_valid_in_json(scheduler, broker, start_worker, readiness):
    kafka = broker.options(client_config={"client.id": 'CORP\\host "a"'})

    start_worker(app, kafka=kafka, health_port=readiness.port)

    readiness.wait_until_ready()
    assert scheduler.dispatch("MailJob").wait_until_finished().status is Status.COMPLETED


def test_a_worker_is_unready_while_its_producer_is_blocked(
    broker, start_worker, readiness, gate, tmp_path
):
    is_to_block = tmp_path / "block"

    def block_once(statistics):
        if '"eos"' in statistics and is_to_block.exists():
            is_to_block.unlink()
            gate.wait()

    config = {"statistics.interval.ms": 200, "stats_cb": block_once}
    start_worker(
        app, kafka=broker.options(client_config=QUICK_GROUP | config), health_port=readiness.port
    )
    readiness.wait_until_ready()

    is_to_block.touch()

    readiness.wait_for("the Kafka producer reports nothing")
    gate.open()
    readiness.wait_until_ready()
