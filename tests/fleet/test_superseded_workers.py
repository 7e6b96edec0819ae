"""A worker that comes back after another has completed its jobs must leave them Completed."""

import contextlib
import signal

import psutil
import pytest

from milvaion_worker.runtime.claims import machine
from milvaion_worker.transports import connection_monitor
from tests.support.jobs import Gate, fail, hang, succeed, wait_at
from tests.support.kafka_broker import ON_FIRST
from tests.support.messages import Status


@contextlib.contextmanager
def frozen(worker):
    """As in a paused container, its template and its job processes stand still too."""

    def signal_all(number):
        for process in worker.family():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(number)

    worker.send_signal(signal.SIGSTOP)  # It goes first, so that it forks nothing more.
    signal_all(signal.SIGSTOP)
    yield
    signal_all(signal.SIGCONT)


def history(runs, occurrences):
    """The statuses, runs, retries and dead letters of each job so far."""
    return {
        name: (
            [Status(status["status"]).name for status in occurrence.statuses],
            runs.count(occurrence),
            occurrence.retries,
            occurrence.dead_letters,
        )
        for name, occurrence in occurrences.items()
    }


def assert_completed(occurrences):
    for occurrence in occurrences.values():
        assert occurrence.wait_until_finished().status is Status.COMPLETED
        assert (occurrence.retries, occurrence.dead_letters) == ([], [])


@pytest.mark.parametrize(
    "transport",
    ["rabbitmq", pytest.param("kafka", marks=pytest.mark.real_kafka)],
)
def test_a_cut_off_worker_is_silent_while_only_the_broker_is_back_and_settles_with_redis(
    scheduler, redis_server, start_worker, start_proxy, link, claims, runs, gate, tmp_path
):
    early_gate = Gate(tmp_path / "early gate")

    def app(worker):
        # A slow return to Kafka can outlast the usual four leases, and the worker would then give
        # an outcome up without asking Redis.
        machine._LEASES_TO_REPORT = 1000
        connection_monitor._LONGEST_DELAY = 0.2
        worker.add_job("ClockJob", hang)

        @worker.job("ExportJob", max_retries=0)
        def export(ctx):
            if runs.note(ctx) == 1:
                wait_at(early_gate if ctx.data == "fails while cut off" else gate)(ctx)
                fail(ctx)

    to_redis = start_proxy(redis_server.port)
    options = {"redis_url": redis_server.url(port=to_redis.port), **link.options}
    first = start_worker(app, claim_timeout=1.5, job_heartbeat_interval=0.25, **options)
    jobs = {way: scheduler.dispatch("ExportJob", way) for way in ("fails while cut off", "runs on")}
    for occurrence in jobs.values():
        occurrence.wait_for_log("started")
        claims.wait_for(occurrence)
    to_redis.go_down()
    link.go_down(first)
    second = start_worker(app)
    assert_completed(jobs)
    second.stop()
    completed = history(runs, jobs)
    early_gate.open()
    first.wait_for_output("failed after")

    link.proxy.restore()
    clock = scheduler.dispatch("ClockJob")
    clock.wait_for_job_heartbeats(2)  # The job that runs on was due a heartbeat as often.
    gate.open()
    first.wait_for_output("failed after", 2)
    clock.wait_for_job_heartbeats(2)
    assert history(runs, jobs) == completed

    to_redis.restore()
    first.wait_for_output("dropped an outcome", 2)
    clock.cancel()
    first.stop()
    assert history(runs, jobs) == completed
    assert scheduler.count_queued("ExportJob") == 0


def test_a_thawed_worker_neither_reports_nor_starts_the_jobs_that_another_has_completed(
    scheduler, broker, transport, start_worker, mortal, claims, runs, gate
):
    def fail_at_gate(ctx):
        wait_at(gate)(ctx)
        fail(ctx)

    def app(worker):
        worker.add_job("FailingJob", runs.noting(fail_at_gate), max_retries=0)
        worker.add_job("FlakyJob", runs.noting(fail_at_gate), base_retry_delay=0)
        worker.add_job("StuckJob", runs.noting(hang), execution_timeout=2.5)
        worker.add_job("MailJob", runs.noting(succeed))

    def healthy_app(worker):
        for name in ("FailingJob", "FlakyJob", "StuckJob", "MailJob"):
            worker.add_job(name, runs.noting(succeed))

    # RabbitMQ then gives up on a silent worker as soon as Kafka does.
    quick = {"rabbitmq_url": f"{broker.url()}?heartbeat=1"} if transport == "rabbitmq" else {}
    first = start_worker(app, max_parallel_jobs=3, job_heartbeat_interval=2, **mortal, **quick)
    jobs = {name: scheduler.dispatch(name) for name in ("FailingJob", "FlakyJob", "StuckJob")}
    for occurrence in jobs.values():
        claims.wait_for(occurrence)
        scheduler.wait_until(lambda job=occurrence: job.starts and runs.count(job), "its start")
    jobs["waiting"] = scheduler.dispatch("MailJob", job_id=ON_FIRST)
    jobs["waiting retry"] = scheduler.dispatch("MailJob", job_id=ON_FIRST, retry_count=1)
    scheduler.wait_until(lambda: jobs["waiting retry"].job_heartbeats, "the worker to have both")

    with frozen(first):
        second = start_worker(healthy_app)
        assert_completed(jobs)
        completed = history(runs, jobs)
        assert [runs.count(occurrence) for occurrence in jobs.values()] == [2, 2, 2, 1, 1]
        gate.open()

    first.wait_for_output("failed after", 2)
    first.wait_for_output("timed out after")
    second.stop()
    behind_the_waiting = scheduler.dispatch("MailJob", job_id=ON_FIRST)
    assert behind_the_waiting.wait_until_finished().status is Status.COMPLETED
    first.stop()
    assert history(runs, jobs) == completed
    assert first.output.count("dropped an outcome") == 3
    assert [scheduler.count_queued(name) for name in ("FailingJob", "FlakyJob", "MailJob")] == [
        0
    ] * 3
