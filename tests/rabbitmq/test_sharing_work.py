"""A job that waits behind a long one goes to an instance that is idle."""

import json
import signal

import pytest

from tests.support.jobs import Gate, hang, succeed, wait_at
from tests.support.messages import Kind, Status

REDELIVERY_NOTE = "This message was delivered before, so the job may already have run in part."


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
        assert occurrence.log_messages in (["ran"], [REDELIVERY_NOTE, "ran"])


def announcing_offers(worker):
    from milvaion_worker.transports.rabbitmq.subscription import QueueSubscription

    offer = QueueSubscription.offer_waiting_jobs

    async def announce(*arguments):
        await offer(*arguments)
        print("<offered>", flush=True)

    QueueSubscription.offer_waiting_jobs = announce
    app(worker)


@pytest.mark.parametrize("queue_type", ["classic", "quorum"])
def test_a_lone_busy_instance_keeps_its_waiting_job_until_an_idle_one_comes(
    scheduler, start_worker
):
    busy = start_worker(announcing_offers, max_parallel_jobs=1, shutdown_timeout=0)
    scheduler.dispatch("ExportJob", "long").wait_for_log("started")
    waiting = scheduler.dispatch("ExportJob")
    scheduler.wait_until(lambda: busy.output.count("<offered>") >= 3 or waiting.retries, "offers")
    scheduler.catch_up()
    assert waiting.retries == []

    start_worker(app, max_parallel_jobs=1)

    assert waiting.wait_until_finished().status is Status.COMPLETED
    # It may move again, if the new instance is slow to fork its first process.
    assert waiting.retries
    assert waiting.id not in busy.output


@pytest.mark.slow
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


def test_it_consumes_again_if_its_jobs_end_while_it_is_pausing(
    scheduler, start_worker, gate, tmp_path
):
    answer = Gate(tmp_path / "answer")

    def slow_to_pause(worker):
        import asyncio

        from aiormq import Channel

        cancel = Channel.basic_cancel

        async def cancel_slowly(*arguments, **options):
            await cancel(*arguments, **options)
            print("<pausing>", flush=True)
            await asyncio.to_thread(answer.wait)

        Channel.basic_cancel = cancel_slowly
        worker.add_job("ExportJob", wait_at(gate))

    worker = start_worker(slow_to_pause, max_parallel_jobs=1)
    *_, waiting = (scheduler.dispatch("ExportJob") for _ in range(2))
    worker.wait_for_output("<pausing>")
    gate.open()
    waiting.wait_until_finished().wait_for_log("started")
    answer.open()

    assert scheduler.dispatch("ExportJob").wait_until_finished().status is Status.COMPLETED
