"""Limits hold across instances, and a held job costs no other job anything."""

import re
import time

import pytest

from milvaion_worker import Limit
from milvaion_worker.runtime.limits import limiter
from milvaion_worker.transports.interface import MOST_HELD
from tests.support.jobs import fail, succeed, wait_at
from tests.support.kafka_broker import ON_FIRST, ON_SECOND
from tests.support.limits import HELD, NEARLY_A_SECOND, Places, Starts, count_held_notes, keep_few
from tests.support.messages import Kind, Status

only_rabbitmq = pytest.mark.parametrize("transport", ["rabbitmq"])
NO_EXPIRY = -1


def finish(scheduler, occurrences):
    """The statuses that they ended with."""
    ids = {occurrence.id for occurrence in occurrences}

    def endings():
        statuses = scheduler.received(Kind.STATUS)
        return {s["occurrenceId"]: Status(s["status"]) for s in statuses if s.get("endTime")}

    scheduler.wait_until(lambda: ids <= endings().keys(), "all to end", timeout=120)
    scheduler.catch_up()
    return {status for name, status in endings().items() if name in ids}


def test_two_instances_keep_to_a_rate_and_to_a_concurrency_limit(scheduler, start_two, tmp_path):
    starts, places = Starts(tmp_path / "starts"), Places(tmp_path, 2)

    def app(worker):
        keep_few(worker)
        worker.add_job("CallJob", starts.note, rate_limit="5/s", max_retries=0)
        work = places.guarding(lambda ctx: time.sleep(0.03))
        worker.add_job("ExportJob", work, concurrency_limit=2, max_retries=0)

    start_two(app)

    jobs = [scheduler.dispatch(name) for name in ["CallJob"] * 18 + ["ExportJob"] * 8]

    assert finish(scheduler, jobs) == {Status.COMPLETED}
    assert starts.most_within(NEARLY_A_SECOND) <= 5
    assert {len(job.starts) for job in jobs} == {1}
    assert max(map(count_held_notes, jobs)) == 1


@pytest.mark.parametrize("backlog", [6, pytest.param(MOST_HELD + 100, marks=pytest.mark.slow)])
def test_a_backlog_on_one_key_waits_in_the_broker_and_lets_other_keys_and_names_pass(
    scheduler, broker, start_worker, gate, backlog
):
    def app(worker):
        if backlog < MOST_HELD:
            keep_few(worker)
        worker.add_job("MailJob", succeed)

        @worker.job("SyncJob", concurrency_limit=Limit(1, key="customer"), jobs_per_process=0)
        def sync(ctx):
            if ctx.data["customer"] == "big":
                gate.wait()

    def dispatch(name, customer):
        return scheduler.dispatch(name, {"customer": customer}, job_id=ON_FIRST)

    worker = start_worker(app, max_parallel_jobs=2)
    held = [dispatch("SyncJob", "big") for _ in range(backlog - 1)]
    worker.wait_for_output("held by its concurrency_limit", backlog - 2)
    # Jobs that arrive together can ask in any order, and each then find few ahead of it.
    held.append(dispatch("SyncJob", "big"))
    worker.wait_for_output("held by its concurrency_limit", backlog - 1)
    scheduler.wait_until(broker.count_delayed, "jobs to wait in the broker")

    others = [dispatch("SyncJob", "small"), dispatch("MailJob", "big")]

    assert finish(scheduler, others) == {Status.COMPLETED}
    assert scheduler.redis.keys("*big*") == []
    assert all(scheduler.redis.pttl(key) != NO_EXPIRY for key in scheduler.redis.keys("*:limit:*"))
    gate.open()
    assert finish(scheduler, held) == {Status.COMPLETED}
    worker.stop()
    assert worker.output.count("held by its") == backlog - 1
    assert scheduler.redis.keys("*:limit:*") == []


@only_rabbitmq
def test_an_instance_with_many_held_keys_sends_away_those_whose_turn_is_far_off(
    scheduler, broker, start_worker, gate, port, get
):
    def app(worker):
        limiter.MOST_KEPT = 4
        worker.add_job("HourlyJob", succeed, rate_limit=Limit("1/h", key="shop"))
        worker.add_job("ExportJob", wait_at(gate), concurrency_limit=1)

    worker = start_worker(app, health_port=port)
    for shop in [*range(6), *range(6)]:
        scheduler.dispatch("HourlyJob", {"shop": shop})
    worker.wait_for_output("held by its rate_limit", 6)
    exports = [scheduler.dispatch("ExportJob") for _ in range(4)]
    worker.wait_for_output("held by its concurrency_limit", 3)

    scheduler.wait_until(lambda: broker.count_delayed() == 5, "five to wait in the broker")
    four_kept = 'milvaion_jobs_waiting{on="limit"} 4.0'
    scheduler.wait_until(lambda: four_kept in get("/metrics").text, "four to wait here")
    gate.open()
    assert finish(scheduler, exports) == {Status.COMPLETED}
    assert not any(job.retries for job in exports)


def test_a_held_job_is_shown_and_counted_and_can_be_cancelled_here_or_in_the_broker(
    scheduler, broker, start_worker, gate, port, get
):
    def app(worker):
        keep_few(worker)
        worker.add_job("ExportJob", wait_at(gate), concurrency_limit=1)

    start_worker(app, health_port=port)
    scheduler.dispatch("ExportJob").wait_for_log("started")
    held = []
    for count in (4, 1):  # The last one then finds all the others ahead of it.
        held += [scheduler.dispatch("ExportJob") for _ in range(count)]
        for job in held:
            job.wait_for_log(f"{HELD} concurrency_limit of 1")
    scheduler.wait_until(broker.count_delayed, "jobs to wait in the broker")
    scheduler.wait_until(lambda: all(job.status is Status.RUNNING for job in held), "heartbeats")

    metrics = get("/metrics").text
    for job in held:
        job.cancel()

    assert 'milvaion_jobs_held_total{job_name="ExportJob",limit="concurrency_limit"} 5.0' in metrics
    assert re.search(r'milvaion_jobs_waiting{on="limit"} [1-5]\.0', metrics)
    assert "milvaion_jobs_running 1.0" in metrics
    assert finish(scheduler, held) == {Status.CANCELLED}
    assert not any(job.starts for job in held)
    (record,) = scheduler.redis.keys("*:limit:*")
    scheduler.wait_until(lambda: scheduler.redis.zcard(record) == 1, "only the holder to be left")


@only_rabbitmq
def test_a_held_job_spends_no_timeout_and_no_retry_but_can_expire(scheduler, start_worker):
    def app(worker):
        keep_few(worker)
        options = {"execution_timeout": 1, "max_retries": 1, "base_retry_delay": 0}
        worker.add_job("CallJob", fail, rate_limit="1/2s", **options)
        worker.add_job("RareJob", succeed, rate_limit="1/h")

    start_worker(app)
    soon = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + 4))
    failing = scheduler.dispatch("CallJob")
    scheduler.dispatch("RareJob").wait_until_finished()
    expiring = [scheduler.dispatch("RareJob", {"__milvaion__": {"expiresAt": soon}}) for _ in "abc"]

    assert "Max retries (1) exceeded" in failing.wait_until_finished().error
    assert failing.log_messages.count("ran") == 2
    assert failing.seconds_between_starts >= 2
    assert finish(scheduler, expiring) == {Status.CANCELLED}
    assert all("expired" in job.error for job in expiring)


def test_a_deploy_passes_held_jobs_on_and_they_do_not_say_why_again(
    scheduler, start_worker, gate, tmp_path
):
    places = Places(tmp_path, 1)

    def app(worker):
        worker.add_job("ExportJob", places.guarding(wait_at(gate)), concurrency_limit=1)

    first = start_worker(app, shutdown_timeout=0)
    jobs = [scheduler.dispatch("ExportJob")]
    jobs[0].wait_for_log("started")
    jobs += [scheduler.dispatch("ExportJob") for _ in range(2)]
    for job in jobs[1:]:
        job.wait_for_log(HELD)

    first.stop()
    start_worker(app).wait_for_output(": started")
    gate.open()

    assert finish(scheduler, jobs) == {Status.COMPLETED}
    assert [count_held_notes(job) for job in jobs[1:]] == [1, 1]


@pytest.mark.parametrize("transport", [pytest.param("kafka", marks=pytest.mark.real_kafka)])
def test_a_rebalance_passes_held_jobs_on_and_they_do_not_say_why_again(
    scheduler, start_worker, gate, port, get
):
    def app(worker):
        worker.add_job("ExportJob", wait_at(gate), concurrency_limit=1)

    start_worker(app)
    scheduler.dispatch("ExportJob").wait_for_log("started")
    held = [scheduler.dispatch("ExportJob", job_id=each) for each in (ON_FIRST, ON_SECOND)]
    for job in held:
        job.wait_for_log(HELD)

    second = start_worker(app, health_port=port)
    is_held = 'milvaion_jobs_waiting{on="limit"} 1.0'
    scheduler.wait_until(lambda: is_held in get("/metrics").text, "a job to be held anew")
    gate.open()

    assert finish(scheduler, held) == {Status.COMPLETED}
    assert [count_held_notes(job) for job in held] == [1, 1]
    assert "held by its" not in second.output
