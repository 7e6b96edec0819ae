"""RabbitMQ's own ways to turn on a worker: its consumer timeout and its memory alarm."""

import contextlib
import signal

import pytest

from tests.support.jobs import fail, hang, succeed, wait_at
from tests.support.messages import Status
from tests.support.rabbitmq_server import USER_WITHOUT_DELAYS


@pytest.fixture
def short_consumer_timeout(broker):
    """A channel reads both settings when it opens."""

    def configure(timeout, tick):
        settings = f"[{{consumer_timeout, {timeout}}}, {{channel_tick_interval, {tick}}}]"
        broker.server.ctl("eval", f"application:set_env([{{rabbit, {settings}}}]).")

    configure(timeout=1200, tick=100)
    yield
    configure(timeout=1_800_000, tick=60_000)


@contextlib.contextmanager
def memory_alarm(server):
    """The scheduler must not publish meanwhile, or it would be blocked too."""
    server.ctl("set_vm_memory_high_watermark", "0.0000001")
    try:
        yield
    finally:
        server.ctl("set_vm_memory_high_watermark", "0.4")


@pytest.mark.slow
@pytest.mark.parametrize("queue_type", ["classic", "quorum"])
@pytest.mark.usefixtures("short_consumer_timeout")
def test_a_job_and_a_retry_wait_that_outlast_the_consumer_timeout_run_once(
    scheduler, broker, start_worker, gate, runs
):
    def app(worker):
        worker.add_job("ExportJob", runs.noting(wait_at(gate)))
        worker.add_job(
            "MailJob",
            runs.noting(lambda ctx: succeed(ctx) if ctx.retry_count else fail(ctx)),
            base_retry_delay=3,
        )

    url = broker.url(user=USER_WITHOUT_DELAYS)
    workers = [start_worker(app, wait=False, rabbitmq_url=url) for _ in range(2)]
    long, retried = scheduler.dispatch("ExportJob"), scheduler.dispatch("MailJob")

    retried.wait_until_finished()
    gate.open()
    long.wait_until_finished()

    def count(text):
        return sum(worker.output.count(text) for worker in workers)

    scheduler.wait_until(lambda: count("dropped a redelivery") >= 2, "both to be dropped")
    for worker in workers:
        worker.stop()
    assert count("timed out") >= 2
    assert (runs.count(long), runs.count(retried)) == (1, 2)
    first_start, second_start = (start.time("startTime") for start in retried.starts)
    assert second_start - first_start >= 3
    assert (long.status, retried.status) == (Status.COMPLETED, Status.COMPLETED)


def test_a_wait_in_the_worker_is_published_anew_before_the_consumer_timeout_can_strike(
    scheduler, broker, start_worker
):
    def app(worker):
        from milvaion_worker.transports.rabbitmq import subscription

        subscription._LONGEST_HOLD = 0.2
        worker.add_job("MailJob", fail, base_retry_delay=600)

    start_worker(app, rabbitmq_url=broker.url(user=USER_WITHOUT_DELAYS))
    occurrence = scheduler.dispatch("MailJob")

    scheduler.wait_until(lambda: len(occurrence.retries) >= 3, "three copies")

    waits = {(r.headers["x-retry-count"], r.headers["x-not-before"]) for r in occurrence.retries}
    assert len(waits) == len(occurrence.starts) == 1


@pytest.mark.slow
def test_under_a_memory_alarm_jobs_are_still_stopped_and_none_is_acked_unreported(
    scheduler, broker, start_worker, gate
):
    def app(worker):
        worker.add_job("ExportJob", hang)
        worker.add_job("MailJob", wait_at(gate))
        worker.add_job("SlowJob", hang, execution_timeout=0.2)

    def patient_app(worker):
        worker.add_job("ReportJob", wait_at(gate))

    patient = start_worker(patient_app, wait=False, heartbeat_interval=0.1, claim_timeout=0.2)
    worker = start_worker(app, max_parallel_jobs=2, shutdown_timeout=0.1, heartbeat_interval=0.1)
    cancelled, completed, waited_out = map(
        scheduler.dispatch, ("ExportJob", "MailJob", "ReportJob")
    )
    for occurrence in (cancelled, completed, waited_out):
        occurrence.wait_for_log("started")
    timed_out = scheduler.dispatch("SlowJob")

    with memory_alarm(broker.server):
        scheduler.wait_until(
            lambda: broker.server.ctl("list_connections", "state").count("blocked") >= 2,
            "both workers to be blocked",
        )
        gate.open()
        worker.wait_for_output("completed after")
        worker.wait_for_output("timed out after")
        cancelled.cancel()
        worker.wait_for_output("cancelled after")

        worker.send_signal(signal.SIGTERM)

        scheduler.wait_until(lambda: worker.exit_code is not None, "the worker to exit")
        assert worker.exit_code == 0
        assert "3 job(s) could not be reported" in worker.output
        for name in ("ExportJob", "MailJob", "SlowJob"):
            scheduler.wait_until_queued(name, 1)
        assert [job.final_statuses for job in (cancelled, completed, timed_out)] == [[]] * 3
        patient.wait_for_output("completed after")

    assert waited_out.wait_until_finished().status is Status.COMPLETED
    patient.stop()
    assert waited_out.log_messages.count("started") == 1
    assert scheduler.count_queued("ReportJob") == 0
