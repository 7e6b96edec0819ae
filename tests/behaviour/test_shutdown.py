"""Stopping a worker loses no job."""

import signal

import pytest

from tests.support.jobs import fail, hang, succeed, wait_at
from tests.support.messages import Status
from tests.support.workers import STOP_SIGNAL


def reporting_its_retry_count(name):
    return lambda worker: worker.add_job(name, lambda ctx: f"retry {ctx.retry_count}")


@pytest.mark.parametrize(
    "stop_signal",
    sorted({STOP_SIGNAL, signal.SIGINT}),
    ids=lambda s: s.name,
)
def test_a_signal_lets_running_jobs_finish_and_takes_no_more(
    scheduler, start_worker, gate, stop_signal
):
    worker = start_worker(
        lambda worker: worker.add_job("ExportJob", wait_at(gate)),
        heartbeat_interval=0.1,
        job_heartbeat_interval=0.1,
        shutdown_timeout=600,
    )
    running = scheduler.dispatch("ExportJob")
    running.wait_for_log("started")

    worker.send_signal(stop_signal)
    running.wait_for_job_heartbeats(3)
    late = scheduler.dispatch("ExportJob")
    scheduler.wait_for_heartbeat(lambda beat: beat["currentJobs"] == 1)
    gate.open()

    assert worker.wait_for_exit() == 0
    assert running.status is Status.COMPLETED
    assert late.statuses == []
    scheduler.wait_until_queued("ExportJob", 1)
    assert "Traceback" not in worker.output


def test_jobs_that_outlast_the_wait_go_to_the_next_worker_at_no_cost(scheduler, start_worker):
    worker = start_worker(
        lambda worker: worker.add_job("ExportJob", hang), max_parallel_jobs=1, shutdown_timeout=0.2
    )
    started = scheduler.dispatch("ExportJob", retry_count=2)
    started.wait_for_log("started")
    waiting = scheduler.dispatch("ExportJob", retry_count=1)

    worker.stop()

    assert "stopped by shutdown" in started.log_messages
    assert started.final_statuses == waiting.final_statuses == waiting.starts == []
    start_worker(reporting_its_retry_count("ExportJob"))
    assert started.wait_until_finished().result == "retry 2"
    assert waiting.wait_until_finished().result == "retry 1"
    assert [log["level"] for log in started.logs if log["category"] == "Redelivery"] == ["Warning"]


def test_a_second_signal_skips_the_wait(scheduler, start_worker):
    worker = start_worker(
        lambda worker: worker.add_job("ExportJob", hang),
        job_heartbeat_interval=0.1,
        shutdown_timeout=600,
    )
    occurrence = scheduler.dispatch("ExportJob")
    occurrence.wait_for_log("started")

    worker.send_signal(STOP_SIGNAL)
    occurrence.wait_for_job_heartbeats(3)  # Signals that come together count as one.
    worker.send_signal(STOP_SIGNAL)

    assert worker.wait_for_exit() == 0
    assert occurrence.final_statuses == []
    assert scheduler.heartbeats[-1]["isStopping"]
    scheduler.wait_until_queued("ExportJob", 1)


def test_a_failure_during_the_drain_costs_no_retry(scheduler, start_worker, gate):
    def app(worker):
        @worker.job("MailJob", max_retries=0)
        def mail(ctx):
            gate.wait()
            fail(ctx)

    worker = start_worker(app, job_heartbeat_interval=0.1, shutdown_timeout=600)
    occurrence = scheduler.dispatch("MailJob")
    occurrence.wait_until_running()

    worker.send_signal(STOP_SIGNAL)
    occurrence.wait_for_job_heartbeats(3)
    gate.open()

    assert worker.wait_for_exit() == 0
    assert occurrence.final_statuses == occurrence.dead_letters == []
    scheduler.wait_until_queued("MailJob", 1)


def test_a_retry_wait_is_handed_on_and_not_cut_short(scheduler, start_worker):
    def app(worker):
        worker.add_job("MailJob", fail, backoff=lambda retry: 4 if retry == 1 else 600)

    worker = start_worker(app, shutdown_timeout=600)
    # The worker would not exit in time if it sat this wait out.
    scheduler.dispatch("MailJob", retry_count=1).wait_for_log("Retrying in 600s")
    occurrence = scheduler.dispatch("MailJob")
    occurrence.wait_for_log("Retrying in 4s")

    worker.stop()
    start_worker(reporting_its_retry_count("MailJob"))

    assert occurrence.wait_until_finished().result == "retry 1"
    first, second = (start.time("startTime") for start in occurrence.starts)
    assert second - first >= 4


def test_the_final_heartbeat_comes_last_and_well_after_any_other(scheduler, start_worker):
    """The scheduler applies heartbeats late, so a close one would bring the instance back."""
    worker = start_worker(lambda worker: worker.add_job("MailJob", succeed), heartbeat_interval=0.1)
    scheduler.wait_for_heartbeat()
    scheduler.dispatch("MailJob").wait_until_finished()

    worker.stop()

    *_, ordinary, final = scheduler.heartbeats
    assert (final["isStopping"], final["currentJobs"]) == (True, 0)
    assert not ordinary["isStopping"]
    assert final.time("timestamp") - ordinary.time("timestamp") >= 0.29
