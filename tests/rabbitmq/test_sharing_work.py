"""A job that waits behind a long one goes to an instance that is idle."""

import json
import signal

import pytest

from tests.support.jobs import hang, succeed
from tests.support.messages import Kind, Status


def app(worker):
    worker.add_job("ExportJob", lambda ctx: hang(ctx) if ctx.data == "long" else succeed(ctx))


def start_busy_worker(scheduler, start_worker):
    worker = start_worker(app, max_parallel_jobs=1, shutdown_timeout=0)
    scheduler.dispatch("ExportJob", "long").wait_for_log("started")
    return worker


@pytest.fixture
def one_delivery_only(broker):
    policy = json.dumps({"delivery-limit": 0})
    where = ("--vhost", broker.vhost)
    broker.server.ctl("set_policy", *where, "--apply-to", "queues", "once", "^scheduled_", policy)
    yield
    broker.server.ctl("clear_policy", *where, "once")


@pytest.mark.parametrize("queue_type", ["classic", "quorum"])
def test_jobs_find_the_idle_instance_among_busy_ones(scheduler, start_worker):
    for _ in range(2):
        start_busy_worker(scheduler, start_worker)
    taken_early = scheduler.dispatch("ExportJob")
    scheduler.wait_until_queued("ExportJob", 0)

    start_worker(app, max_parallel_jobs=1)

    for occurrence in (taken_early, *(scheduler.dispatch("ExportJob") for _ in range(6))):
        assert occurrence.wait_until_finished().status is Status.COMPLETED
        # One that was in flight as an instance stopped consuming also has the redelivery note.
        assert occurrence.log_messages.count("ran") == 1


@pytest.mark.parametrize("queue_type", ["quorum"])
@pytest.mark.usefixtures("one_delivery_only")
def test_handing_a_job_back_uses_up_no_delivery_limit_but_an_interruption_does(
    scheduler, start_worker
):
    busy = [start_busy_worker(scheduler, start_worker) for _ in range(2)]
    passed_around = scheduler.dispatch("ExportJob")
    scheduler.wait_until(lambda: passed_around.retries, "the job to be handed back")
    for worker in busy:
        worker.send_signal(signal.SIGTERM)
    for worker in busy:
        worker.wait_for_exit()

    start_worker(app)

    assert passed_around.wait_until_finished().status is Status.COMPLETED
    dropped = scheduler.wait_for(Kind.UNREADABLE, 2)
    assert [message["jobData"] for message in dropped] == ['"long"'] * 2
