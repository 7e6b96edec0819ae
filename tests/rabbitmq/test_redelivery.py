"""A message that comes again while its first run is still going joins that run."""

import signal

import pytest

from tests.support.jobs import wait_at
from tests.support.messages import Status


@pytest.fixture
def run_with_duplicate(scheduler, broker, start_worker, start_proxy):
    def run(handler):
        proxy = start_proxy(broker.server.port)
        worker = start_worker(
            lambda worker: worker.add_job("ExportJob", handler),
            rabbitmq_url=broker.url(port=proxy.port),
            job_heartbeat_interval=0.05,
            kill_grace=600,
        )
        occurrence = scheduler.dispatch("ExportJob")
        occurrence.wait_for_log("started")
        proxy.cut()
        worker.wait_for_output("Connected to RabbitMQ")
        scheduler.wait_until_queued("ExportJob", 0)
        occurrence.wait_for_job_heartbeats(2)
        return worker, occurrence

    return run


def test_a_job_that_ends_during_a_drain_takes_its_duplicate_along(
    scheduler, run_with_duplicate, gate
):
    worker, occurrence = run_with_duplicate(wait_at(gate))

    worker.send_signal(signal.SIGTERM)
    worker.wait_for_output("Stopping")
    occurrence.wait_for_job_heartbeats(3)
    gate.open()

    assert worker.wait_for_exit() == 0
    assert [status["status"] for status in occurrence.final_statuses] == [Status.COMPLETED]
    assert scheduler.count_queued("ExportJob") == 0


def test_a_cancel_is_reported_once_and_only_when_the_job_has_stopped(run_with_duplicate, gate):
    def slow_to_stop(ctx):
        try:
            ctx.log("started")
            signal.pause()
        finally:
            ctx.log("cleaning up")
            gate.wait()

    worker, occurrence = run_with_duplicate(slow_to_stop)

    occurrence.cancel()
    occurrence.wait_for_log("cleaning up")
    assert occurrence.final_statuses == []
    gate.open()
    worker.stop()

    assert [status["status"] for status in occurrence.final_statuses] == [Status.CANCELLED]
