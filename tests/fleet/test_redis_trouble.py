"""Redis is the scheduler's too. Jobs run without it, and do not burden it."""

import contextlib
import uuid

import pytest
import redis

from milvaion_worker.runtime.redis import subscription
from tests.support.jobs import hang, succeed, wait_at
from tests.support.messages import Status
from tests.support.network import HOST, free_port
from tests.support.redis_server import Monitor
from tests.support.scheduler import KEY_PREFIX

only_rabbitmq = pytest.mark.parametrize("transport", ["rabbitmq"])


@contextlib.contextmanager
def read_only(client):
    client.replicaof(HOST, free_port())
    try:
        yield
    finally:
        client.replicaof("NO", "ONE")


@contextlib.contextmanager
def out_of_memory(client):
    client.config_set("maxmemory", 1)
    try:
        yield
    finally:
        client.config_set("maxmemory", 0)


def warnings_of(worker):
    return [line for line in worker.output.splitlines() if "WARNING" in line and "Redis" in line]


def mail_app(worker):
    worker.add_job("MailJob", succeed)
    worker.add_job("ExportJob", hang)


@pytest.mark.one_case
@only_rabbitmq
@pytest.mark.parametrize("trouble", ["off", "down", "silent", "read-only", "out of memory"])
def test_new_and_redelivered_jobs_run_and_one_warning_says_what_is_lost(
    scheduler, redis_server, start_worker, start_proxy, link, trouble, gate
):
    def app(worker):
        worker.add_job("ExportJob", wait_at(gate))

    proxy = start_proxy(redis_server.port)
    url = None if trouble == "off" else redis_server.url(port=proxy.port)
    worker = start_worker(app, redis_url=url, claim_timeout=0.3, **link.options)
    running = scheduler.dispatch("ExportJob")
    running.wait_for_log("started")

    with contextlib.ExitStack() as troubles:
        {
            "off": lambda: None,
            "down": proxy.go_down,
            "silent": proxy.swallow,
            "read-only": lambda: troubles.enter_context(read_only(scheduler.redis)),
            "out of memory": lambda: troubles.enter_context(out_of_memory(scheduler.redis)),
        }[trouble]()
        link.proxy.swallow()
        redelivered = scheduler.dispatch("ExportJob")
        scheduler.wait_until_queued("ExportJob", 0)
        link.proxy.restore()
        link.proxy.cut()
        redelivered.wait_for_log("started")
        gate.open()
        for occurrence in (running, redelivered, scheduler.dispatch("ExportJob")):
            assert occurrence.wait_until_finished().status is Status.COMPLETED
        worker.stop()

    (warning,) = warnings_of(worker)
    assert "a redelivered job may run twice, crashes are not counted" in warning
    assert ("cannot be cancelled" in warning) == (trouble in ("off", "down", "silent"))


def test_cancels_work_while_redis_refuses_writes_and_claims_return_with_them(
    scheduler, start_worker, claims
):
    with read_only(scheduler.redis):
        worker = start_worker(mail_app, claim_timeout=1)
        cancelled, running = (scheduler.dispatch("ExportJob") for _ in range(2))
        for occurrence in (cancelled, running):
            occurrence.wait_for_log("started")
        cancelled.cancel()
        assert cancelled.wait_until_finished().status is Status.CANCELLED

    claims.wait_for(running)
    assert len(warnings_of(worker)) == 1


@only_rabbitmq
def test_claims_are_written_again_after_a_silent_link_and_after_redis_lost_them(
    scheduler, redis_server, start_worker, start_proxy, claims
):
    proxy = start_proxy(redis_server.port)
    start_worker(mail_app, redis_url=redis_server.url(port=proxy.port), claim_timeout=1)
    occurrence = scheduler.dispatch("ExportJob")
    claims.wait_for(occurrence)

    proxy.cut_unnoticed()
    scheduler.redis.flushall()
    scheduler.redis.script_flush()
    proxy.restore()

    claims.wait_for(occurrence)


@only_rabbitmq
def test_a_redelivery_waits_for_an_owner_that_is_slower_to_find_the_new_master(
    scheduler, redis_server, start_worker, start_proxy, link, claims, runs, gate
):
    def app(worker):
        worker.add_job("ExportJob", runs.noting(wait_at(gate)))

    owners_way, others_way = (start_proxy(redis_server.port) for _ in range(2))
    owner = start_worker(app, redis_url=redis_server.url(port=owners_way.port), **link.options)
    occurrence = scheduler.dispatch("ExportJob")
    claims.wait_for(occurrence)
    link.go_down(owner)
    start_worker(app, redis_url=redis_server.url(port=others_way.port))
    claims.wait_until_held_back(occurrence)

    for way in (owners_way, others_way):
        way.go_down()
    scheduler.redis.flushall()  # As if the claim had never reached the new master.
    with contextlib.closing(Monitor(redis_server)) as monitor:
        others_way.restore()
        scheduler.wait_until(lambda: monitor.count('"HMGET"', occurrence.id) >= 3, "three looks")
    assert runs.count(occurrence) == 1

    owners_way.restore()
    claims.wait_for(occurrence)
    link.proxy.restore()
    gate.open()
    assert occurrence.wait_until_finished().status is Status.COMPLETED
    assert runs.count(occurrence) == 1


@only_rabbitmq
def test_cancels_are_saved_again_once_a_read_only_address_leads_to_a_master(
    scheduler, start_worker
):
    """That is how a managed Redis fails over behind its name."""
    key, cancelled = f"{KEY_PREFIX}python:{scheduler.worker_id}:cancelled", str(uuid.uuid4())
    worker = start_worker(mail_app, claim_timeout=0.3)
    scheduler.publish_cancellation({"OccurrenceId": cancelled})
    scheduler.wait_until(lambda: scheduler.redis.delete(key), "the cancel to be saved")

    with read_only(scheduler.redis):
        worker.wait_for_output("Redis refuses writes")

    scheduler.wait_until(lambda: scheduler.redis.zscore(key, cancelled), "the cancel's return")


@only_rabbitmq
def test_a_first_delivery_does_not_wait_for_a_slow_redis(
    scheduler, redis_server, start_worker, start_proxy, claims, gate
):
    direct_url = redis_server.url()

    def app(worker):
        @worker.job("ExportJob")
        def export(ctx):
            with redis.Redis.from_url(direct_url, protocol=2) as client:
                ctx.log(f"{len(client.keys('*:claim:*'))} claims at the start")
            gate.wait()

    proxy = start_proxy(redis_server.port)
    start_worker(app, redis_url=redis_server.url(port=proxy.port))
    proxy.latency = 1.5

    occurrence = scheduler.dispatch("ExportJob")

    assert occurrence.wait_for_log("at the start")["message"] == "0 claims at the start"
    proxy.latency = 0
    claims.wait_for(occurrence)


def test_a_flood_of_short_jobs_does_not_fill_redis_and_all_keys_expire(
    scheduler, start_worker, claims, gate
):
    def app(worker):
        worker.add_job("ExportJob", wait_at(gate))
        worker.add_job("MailJob", lambda ctx: None, jobs_per_process=0)

    worker = start_worker(app, max_parallel_jobs=1, job_heartbeat_interval=0.25)
    long = scheduler.dispatch("ExportJob")
    claims.wait_for(long)
    flood = [scheduler.dispatch("MailJob") for _ in range(100)]
    long.wait_for_job_heartbeats(6)  # The wait for a slot does not make them long jobs.
    keys = scheduler.redis.keys()
    assert [key for key in keys if scheduler.redis.pttl(key) == -1] == []
    prefix = f"{KEY_PREFIX}python:{scheduler.worker_id}:".encode()
    assert {key.removeprefix(prefix).partition(b":")[0] for key in keys} == {b"claim", b"fleet"}

    gate.open()
    scheduler.wait_until(lambda: all(job.final_statuses for job in flood), "the flood to end")
    worker.stop()

    keys = scheduler.redis.keys()
    assert claims.of(long) == [{b"owner": b"done"}]
    assert len(keys) < 10  # On a loaded machine, the odd one takes a second.
    assert all(0 < scheduler.redis.ttl(key) <= 600 for key in keys)


@only_rabbitmq
def test_a_user_who_may_not_ping_keeps_its_subscription(scheduler, redis_server, start_worker):
    def app(worker):
        subscription._PING_INTERVAL = 0.05
        mail_app(worker)

    def refused_pings():
        return sum(e["count"] for e in scheduler.redis.acl_log() if e["object"] == "ping")

    worker = start_worker(app, redis_url=redis_server.url_without("ping"))
    scheduler.wait_until(lambda: refused_pings() >= 3, "three pings")
    worker.stop()

    assert warnings_of(worker) == []


@only_rabbitmq
def test_without_coordination_nothing_is_written_and_cancels_still_work(scheduler, start_worker):
    worker = start_worker(mail_app, coordination=False, job_heartbeat_interval=0.1)
    occurrence = scheduler.dispatch("ExportJob")
    occurrence.wait_for_job_heartbeats(2)

    occurrence.cancel()

    assert occurrence.wait_until_finished().status is Status.CANCELLED
    assert (scheduler.redis.keys(), warnings_of(worker)) == ([], [])
