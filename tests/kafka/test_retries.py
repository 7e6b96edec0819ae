"""Retries wait as records in the retry topic."""

import time
import uuid

import pytest

from tests.support.jobs import fail, succeed, wait_at
from tests.support.kafka_broker import ON_FIRST, ON_SECOND
from tests.support.messages import Status


def write_retry(scheduler, name, not_before):
    occurrence = scheduler.expect(str(uuid.uuid4()), ON_FIRST)
    scheduler.broker.write_retry(occurrence, name, {"x-not-before": not_before})
    return occurrence


def in_ms(seconds):
    return str(int(1000 * (time.time() + seconds)))


def test_a_waiting_retry_holds_back_neither_a_slot_nor_a_due_retry(scheduler, broker, start_worker):
    def app(worker):
        worker.add_job("MailJob", fail, max_retries=2, backoff=lambda n: 0.3 if n == 1 else 600)
        worker.add_job("StepJob", succeed)

    start_worker(app, max_parallel_jobs=1, kafka=broker.options(max_in_flight_per_partition=1))
    waiting = scheduler.dispatch("MailJob", job_id=ON_FIRST, retry_count=1)
    scheduler.wait_until(lambda: waiting.retries, "a retry record")

    due = scheduler.dispatch("MailJob", job_id=ON_FIRST)
    undated = write_retry(scheduler, "StepJob", "soon")

    second_start = due.wait_until_running(attempt=2).time("startTime")
    scheduler.catch_up()
    assert second_start >= int(due.retries[0].headers["x-not-before"]) / 1000 - 0.001
    assert undated.wait_until_finished().status is Status.COMPLETED
    assert len(waiting.starts) == 1
    [retry] = waiting.retries
    assert (retry.headers["x-retry-count"], retry.headers["MaxRetries"]) == (2, 2)
    assert {r.partition() for r in broker.records if r.topic() == broker.retries} == {0}


def test_retries_behind_a_full_partition_beat_and_can_be_cancelled(
    scheduler, broker, start_worker, gate
):
    start_worker(
        lambda worker: worker.add_job("ExportJob", wait_at(gate)),
        kafka=broker.options(max_in_flight_per_partition=1),
        job_heartbeat_interval=0.1,
    )
    running, due, early = (write_retry(scheduler, "ExportJob", in_ms(s)) for s in (-1, -1, 600))
    running.wait_until_running()

    early.wait_for_job_heartbeats(2)
    due.wait_for_job_heartbeats(2)
    early.cancel()

    assert early.wait_until_finished().status is Status.CANCELLED
    assert due.starts == early.starts == []
    gate.open()
    assert due.wait_until_finished().status is Status.COMPLETED


@pytest.mark.real_kafka
def test_no_beat_follows_the_final_status_when_retries_move_to_another_instance(
    scheduler, broker, start_worker, tmp_path
):
    def app(worker):
        @worker.job("MailJob", backoff=lambda retry: 0.2, max_retries=1000)
        def mail(ctx):
            if not is_over.exists():
                fail(ctx)

    is_over = tmp_path / "over"
    first = start_worker(app, job_heartbeat_interval=0.02)
    occurrences = [scheduler.dispatch("MailJob", job_id=id) for id in (ON_FIRST, ON_SECOND)]
    for occurrence in occurrences:
        occurrence.wait_until_running(attempt=2)

    second = start_worker(app, job_heartbeat_interval=0.02)
    broker.wait_until_shared_by(2)
    first.stop()
    scheduler.wait_until(
        lambda: all(len({s["instanceId"] for s in each.starts}) == 2 for each in occurrences),
        "the retries to run on the second instance",
    )
    is_over.touch()
    for occurrence in occurrences:
        occurrence.wait_until_finished()
    second.stop()

    assert [occurrence.status for occurrence in occurrences] == [Status.COMPLETED] * 2
