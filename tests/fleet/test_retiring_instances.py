"""Milvaion counts a dead instance's jobs for two minutes, unless a live one retires it."""

import signal

import pytest

from tests.support.jobs import hang
from tests.support.messages import Status, is_retirement
from tests.support.scheduler import KEY_PREFIX

only_rabbitmq = pytest.mark.parametrize("transport", ["rabbitmq"])
RETIRED = "has not renewed its lease"


def app(worker):
    worker.add_job("ExportJob", hang)


def retired_instances(scheduler):
    return [beat["instanceId"] for beat in scheduler.heartbeats if is_retirement(beat)]


def occupy(scheduler):
    """Return once Milvaion counts a job."""
    occurrence = scheduler.dispatch("ExportJob")
    scheduler.wait_until(lambda: scheduler.registry.running_jobs == 1, "the job to be counted")
    return occurrence


def count_live_leases(scheduler):
    key = f"{KEY_PREFIX}python:{scheduler.worker_id}:fleet"
    seconds, microseconds = scheduler.redis.time()
    return scheduler.redis.zcount(key, seconds * 1000 + microseconds // 1000, "+inf")


def wait_until_all_leases_lapse(scheduler):
    scheduler.wait_until(lambda: count_live_leases(scheduler) == 0, "all leases to lapse")


def wait_until_restored(scheduler, worker):
    def is_restored():
        record = scheduler.registry.instances.get(worker.instance_id)
        return record and record.host and record.jobs == 1

    scheduler.wait_until(is_restored, "the instance to be registered with its job")


def test_a_late_successor_frees_the_slots_of_a_killed_instance(scheduler, start_worker, mortal):
    killed = start_worker(app, max_parallel_jobs=1, **mortal)
    occurrence = occupy(scheduler)
    killed.send_signal(signal.SIGKILL)
    wait_until_all_leases_lapse(scheduler)

    successor = start_worker(app, max_parallel_jobs=1, **mortal)
    occurrence.cancel()
    assert occurrence.wait_until_finished().status is Status.CANCELLED

    scheduler.wait_until(
        lambda: scheduler.registry.dispatches_scheduled_jobs, "scheduled jobs to go on"
    )
    successor.wait_for_output(RETIRED)
    registry = scheduler.registry
    assert (list(registry.instances), registry.times_deleted) == ([successor.instance_id], 0)
    successor.stop()
    (warning,) = (line for line in successor.output.splitlines() if RETIRED in line)
    assert "WARNING" in warning
    assert killed.instance_id in warning
    assert retired_instances(scheduler) == [killed.instance_id]


@pytest.mark.slow
@only_rabbitmq
def test_a_survivor_retires_the_killed_once_its_broker_is_back_and_leaves_the_others_alone(
    scheduler, start_worker, link
):
    # A lease that the load of a test run cannot make lapse.
    options = {"claim_timeout": 6, "wait": False}
    draining = start_worker(app, **options)
    occupy(scheduler)
    survivor = start_worker(app, **options, **link.options)
    stopped, killed = (start_worker(app, **options) for _ in range(2))
    for worker in (survivor, stopped, killed):
        worker.wait_until_ready()
    scheduler.wait_until(lambda: len(scheduler.registry.instances) == 4, "all to register")

    draining.send_signal(signal.SIGTERM)
    stopped.stop()
    link.go_down(survivor)
    killed.send_signal(signal.SIGKILL)
    draining.wait_for_output(RETIRED)
    link.proxy.restore()

    survivor.wait_for_output(RETIRED)
    scheduler.catch_up()
    assert set(retired_instances(scheduler)) == {killed.instance_id}
    assert set(scheduler.registry.instances) == {draining.instance_id, survivor.instance_id}


@only_rabbitmq
def test_an_instance_that_was_retired_while_it_lived_puts_that_right(
    scheduler, redis_server, start_worker, start_proxy
):
    # No heartbeat is due by the clock.
    options = {"claim_timeout": 0.6, "heartbeat_interval": 60}
    proxy = start_proxy(redis_server.port)
    worker = start_worker(app, redis_url=redis_server.url(port=proxy.port), **options)
    occupy(scheduler)
    start_worker(app, **options)

    def wait_until_retired(count):
        scheduler.wait_until(
            lambda: retired_instances(scheduler).count(worker.instance_id) > count, "a retirement"
        )

    worker.send_signal(signal.SIGSTOP)
    wait_until_retired(0)
    worker.send_signal(signal.SIGCONT)
    wait_until_restored(scheduler, worker)

    scheduler.wait_until(lambda: count_live_leases(scheduler) == 2, "the lease to be renewed")
    so_far = retired_instances(scheduler).count(worker.instance_id)
    proxy.go_down()
    wait_until_retired(so_far)
    wait_until_restored(scheduler, worker)


@pytest.mark.slow
@only_rabbitmq
def test_the_first_to_be_back_after_an_outage_of_redis_waits_for_the_others(
    scheduler, redis_server, start_worker, start_proxy
):
    ways = [start_proxy(redis_server.port) for _ in range(3)]
    first, second, killed = (
        start_worker(app, redis_url=redis_server.url(port=way.port), claim_timeout=8)
        for way in ways
    )
    for way in ways:
        way.go_down()
    killed.send_signal(signal.SIGKILL)
    wait_until_all_leases_lapse(scheduler)

    ways[0].restore()
    scheduler.wait_until(lambda: count_live_leases(scheduler) == 1, "the first to renew")
    ways[1].restore()

    for worker in (first, second):
        worker.wait_for_output(RETIRED)
    scheduler.catch_up()
    assert set(retired_instances(scheduler)) == {killed.instance_id}
