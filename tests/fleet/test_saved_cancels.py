"""Redis does not replay a cancel, so an instance that hears one saves it for those that follow."""

import signal
import uuid

import pytest

from tests.support.jobs import hang, succeed
from tests.support.kafka_broker import ON_FIRST
from tests.support.messages import Status
from tests.support.scheduler import KEY_PREFIX

WEEK = 7 * 24 * 60 * 60

only_rabbitmq = pytest.mark.parametrize("transport", ["rabbitmq"])


@pytest.fixture
def key(scheduler):
    return f"{KEY_PREFIX}python:{scheduler.worker_id}:cancelled"


def wait_until_saved(scheduler, key, occurrence_id):
    scheduler.wait_until(
        lambda: scheduler.redis.zscore(key, occurrence_id), f"the cancel of {occurrence_id}"
    )


def saved_in(scheduler, key):
    return [occurrence_id.decode() for occurrence_id in scheduler.redis.zrange(key, 0, -1)]


def new_ids(count):
    return [str(uuid.uuid4()) for _ in range(count)]


def mail_app(worker):
    worker.add_job("MailJob", succeed)
    worker.add_job("ExportJob", hang)


@pytest.mark.parametrize("is_killed", [False, True], ids=["stopped", "killed"])
def test_queued_jobs_that_were_cancelled_before_a_restart_never_run(
    scheduler, broker, transport, start_worker, mortal, key, runs, is_killed
):
    def app(worker):
        @worker.job("ExportJob")
        def export(ctx):
            if runs.note(ctx) == 1 and ctx.data == "block":
                hang(ctx)

    if transport == "kafka":  # By default, a worker reads 50 records ahead of its slots.
        settings = mortal["kafka"].client_config
        mortal["kafka"] = broker.options(client_config=settings, max_in_flight_per_partition=1)
    first = start_worker(app, max_parallel_jobs=1, **mortal)
    blocker = scheduler.dispatch("ExportJob", "block", job_id=ON_FIRST)
    blocker.wait_for_log("started")
    # A worker reports a cancelled job as soon as it has it, so these keep the rest in the queue.
    spared = [scheduler.dispatch("ExportJob", job_id=ON_FIRST) for _ in range(3)]
    cancelled = [scheduler.dispatch("ExportJob", job_id=ON_FIRST) for _ in range(10)]

    for occurrence in cancelled:
        occurrence.cancel()
    if is_killed:
        wait_until_saved(scheduler, key, cancelled[-1].id)
        first.send_signal(signal.SIGKILL)
    else:
        first.send_signal(signal.SIGTERM)
        first.wait_for_output("Stopping")
        blocker.cancel()  # It exits only once it has heard this cancel, and so all the others.
    first.wait_for_exit()
    assert [occurrence.statuses for occurrence in cancelled] == [[]] * 10
    second = start_worker(app)

    endings = [(job.wait_until_finished().status, runs.count(job)) for job in cancelled + spared]
    second.stop()
    assert endings == [(Status.CANCELLED, 0)] * 10 + [(Status.COMPLETED, 1)] * 3


@only_rabbitmq
@pytest.mark.parametrize("outage", ["long", "brief"])
def test_cancels_are_saved_again_after_redis_lost_its_data(
    scheduler, redis_server, start_worker, start_proxy, key, outage
):
    """A brief outage falls between two of the worker's renewals, and a long one spans several."""
    inherited, heard, heard_afterwards = new_ids(3)
    scheduler.redis.zadd(key, {inherited: 1})
    proxy = start_proxy(redis_server.port)
    lease = {"long": 0.3, "brief": 15}[outage]
    worker = start_worker(
        mail_app, redis_url=redis_server.url(port=proxy.port), claim_timeout=lease
    )
    scheduler.publish_cancellation({"OccurrenceId": heard})
    wait_until_saved(scheduler, key, heard)

    scheduler.redis.flushall()
    tries = proxy.connections_seen + (4 if outage == "long" else 0)
    proxy.go_down()
    scheduler.wait_until(lambda: proxy.connections_seen >= tries, "the worker's tries to connect")
    proxy.restore()

    worker.wait_for_output("Connected to Redis")
    scheduler.publish_cancellation({"OccurrenceId": heard_afterwards})
    scheduler.wait_until(lambda: len(saved_in(scheduler, key)) >= 3, "three saved cancels")
    assert set(saved_in(scheduler, key)) == {inherited, heard, heard_afterwards}
    assert WEEK - 60 < scheduler.redis.ttl(key) <= WEEK
