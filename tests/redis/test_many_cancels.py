"""An operator may cancel every job that waits in the broker at once, and restart the workers."""

import json
import uuid

import pytest

from milvaion_worker.runtime.claims.client import MOST_CANCELS
from milvaion_worker.runtime.claims.commands import CANCELS_PER_PAGE
from milvaion_worker.runtime.redis import subscription
from tests.support.messages import Status
from tests.support.scheduler import KEY_PREFIX

CHANNEL = f"{KEY_PREFIX}cancellation_channel"
WEEK = 7 * 24 * 60 * 60
ID_FORMAT = "%08d-0000-4000-8000-000000000000"


@pytest.fixture
def key(scheduler):
    return f"{KEY_PREFIX}python:{scheduler.worker_id}:cancelled"


@pytest.fixture
def save(scheduler, key):
    """Saves the ids with the numbers from 1 on. `score` is Lua, in which `n` is the number."""

    def save(count, score="n"):
        add = f"redis.call('ZADD', KEYS[1], {score}, string.format('{ID_FORMAT}', n))"
        scheduler.redis.eval(f"for n = 1, {count} do {add} end", 1, key)

    return save


def ending_of(scheduler, occurrence_id):
    return scheduler.dispatch("MailJob", occurrence_id=occurrence_id).wait_until_finished().status


def test_a_worker_reads_all_saved_cancels_before_its_first_job_and_then_only_new_ones(
    scheduler, start_worker, probe, key, save
):
    save(MOST_CANCELS - 2)
    scheduler.redis.expire(key, 600)
    start_worker(probe.app)

    for number in (MOST_CANCELS - 2, 1):
        assert ending_of(scheduler, ID_FORMAT % number) is Status.CANCELLED

    running = [scheduler.dispatch("ExportJob") for _ in range(3)]
    running[-1].wait_for_log("started")
    sent = scheduler.redis.info("stats")["total_net_output_bytes"]
    scheduler.redis.zadd(key, {running[0].id: MOST_CANCELS})
    assert running[0].wait_until_finished().status is Status.CANCELLED
    assert scheduler.redis.info("stats")["total_net_output_bytes"] - sent < 100_000

    for occurrence in running[1:]:
        probe.cancel(occurrence)
    scheduler.wait_until(lambda: scheduler.redis.zscore(key, running[-1].id), "the last cancel")
    assert scheduler.redis.zcard(key) == MOST_CANCELS
    assert scheduler.redis.zrange(key, 0, 0) == [(ID_FORMAT % 2).encode()]
    assert WEEK - 60 < scheduler.redis.ttl(key) <= WEEK


def test_cancels_with_the_same_score_are_read_across_the_end_of_a_page(
    scheduler, start_worker, probe, save
):
    save(CANCELS_PER_PAGE + 1, score=f"math.min(n, {CANCELS_PER_PAGE})")

    start_worker(probe.app)

    assert ending_of(scheduler, ID_FORMAT % (CANCELS_PER_PAGE + 1)) is Status.CANCELLED


def test_a_cancel_is_saved_after_the_others_even_if_the_masters_clock_is_behind(
    scheduler, start_worker, probe, key, save
):
    save(1, score="4e15")
    start_worker(probe.app)
    later = str(uuid.uuid4())

    scheduler.publish_cancellation({"OccurrenceId": later})

    assert scheduler.wait_until(lambda: scheduler.redis.zscore(key, later), "its saving") > 4e15


@pytest.mark.slow
def test_reading_a_full_set_again_does_not_displace_a_newer_cancel(
    scheduler, redis_server, start_worker, start_proxy, probe, key, save
):
    """Redis refuses the worker's writes, so only the worker has the newest."""
    save(MOST_CANCELS)
    redis_server.url_without("zadd")
    proxy = start_proxy(redis_server.port)
    worker = start_worker(probe.app, redis_url=redis_server.url(port=proxy.port, user="no-zadd"))
    running = scheduler.dispatch("ExportJob")
    running.wait_for_log("started")
    newer = str(uuid.uuid4())
    scheduler.publish_cancellation({"OccurrenceId": newer})
    probe.cancel(running)  # So it has heard both.

    tries = proxy.connections_seen + 7  # The subscription alone needs seconds for as many.
    proxy.go_down()
    scheduler.wait_until(lambda: proxy.connections_seen >= tries, "both connections to be lost")
    proxy.restore()
    worker.wait_for_output("Connected to Redis")

    assert ending_of(scheduler, newer) is Status.CANCELLED


@pytest.mark.slow
def test_a_flood_of_200000_cancels_is_heard_saved_and_known_to_the_next_worker(
    scheduler, start_worker, probe, key
):
    """The flood is larger than the 32 MB that Redis would hold back for a subscriber."""
    add_jobs = probe.app

    def app(worker):
        subscription._PING_INTERVAL = 0.05
        add_jobs(worker)

    first = start_worker(app)
    ids = [str(uuid.uuid4()) for _ in range(200_000)]
    for start in range(0, len(ids), 1000):
        with scheduler.redis.pipeline(transaction=False) as flood:
            for each in ids[start : start + 1000]:
                fields = dict.fromkeys(["CorrelationId", "JobId", "OccurrenceId"], each)
                flood.publish(CHANNEL, json.dumps(fields | {"Reason": "Cancelled by user"}))
            flood.execute()

    scheduler.wait_until(lambda: scheduler.redis.zcard(key) == len(ids), "all to be saved", 120)
    first.stop()
    start_worker(probe.app)

    assert "No connection" not in first.output
    assert [ending_of(scheduler, each) for each in ids[::-19_999]] == [Status.CANCELLED] * 11
