import uuid

import pytest

from tests.support.jobs import succeed, wait_at
from tests.support.kafka_broker import ON_FIRST
from tests.support.messages import Status
from tests.support.scheduler import KEY_PREFIX

_OFFSET_COMMIT_V9 = b"\0\x08\0\x09"


@pytest.mark.real_kafka
@pytest.mark.parametrize("transport", ["kafka"])
def test_a_short_job_is_marked_done_if_its_commit_is_lost_while_kafka_answers(
    scheduler, start_worker, link, claims
):
    def app(worker):
        worker.add_job("ExportJob", succeed)

    start_worker(app, **link.options)
    link.proxy.swallow_from(_OFFSET_COMMIT_V9)

    occurrence = scheduler.dispatch("ExportJob").wait_until_finished()

    scheduler.wait_until(lambda: _OFFSET_COMMIT_V9 in link.proxy.swallowed, "the commit")
    claims.wait_for(occurrence, owner="done")


@pytest.mark.real_kafka
@pytest.mark.parametrize("transport", ["kafka"])
@pytest.mark.parametrize("width", [1, 2])
def test_an_interrupted_record_and_its_copy_run_once_if_the_last_commit_is_lost(
    scheduler, broker, start_worker, runs, gate, width
):
    def app(worker):
        worker.add_job("ExportJob", runs.noting(wait_at(gate)))

    first = start_worker(app, shutdown_timeout=0.1)
    occurrence = scheduler.dispatch("ExportJob")
    occurrence.wait_for_log("started")
    first.stop()
    original, _copy = broker.read_jobs()
    broker.rewind(original)

    start_worker(app, kafka=broker.options(max_in_flight_per_partition=width))
    occurrence.wait_for_log("started", 2)
    gate.open()

    scheduler.wait_until_queued("ExportJob", 0)
    assert runs.count(occurrence) == 2


@pytest.mark.real_kafka
@pytest.mark.parametrize("transport", ["kafka"])
def test_a_retrys_copy_does_not_take_the_only_turn_from_the_original_that_it_waits_for(
    scheduler, broker, start_worker, claims, gate
):
    def send_retry(occurrence, headers):
        broker.write_retry(occurrence, "ExportJob", {"x-not-before": "1"} | headers)

    start_worker(
        lambda worker: worker.add_job("ExportJob", wait_at(gate)),
        kafka=broker.options(max_in_flight_per_partition=1),
    )
    ahead, twice = (scheduler.expect(str(uuid.uuid4()), ON_FIRST) for _ in range(2))
    place = f"{broker.retries}:0:1"
    claim = f"{KEY_PREFIX}python:{scheduler.worker_id}:claim:{twice.id}:{place}"
    scheduler.redis.hset(claim, mapping={"owner": "another", "until": 4_000_000_000_000})
    send_retry(ahead, {})
    send_retry(twice, {"x-redelivered": place})
    claims.wait_until_held_back(twice)
    gate.open()
    ahead.wait_until_finished()

    send_retry(twice, {"x-redelivered": place})
    claims.wait_until_held_back(twice)
    scheduler.redis.delete(claim)

    assert twice.wait_until_finished().status is Status.COMPLETED
