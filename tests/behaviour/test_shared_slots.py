"""Capacity, prefetch, limits and the drain count each job of a shared process."""

import asyncio
import json
import signal

import pytest

from tests.support.jobs import hang
from tests.support.messages import Kind, Status


def waiting_at(gate, **options):
    def app(worker):
        @worker.job("CallJob", **options)
        async def call(ctx):
            ctx.log("started")
            await gate.wait_on_loop()

        worker.add_job("PlainJob", lambda ctx: None)

    return app


def count_started(occurrences):
    return sum("started" in occurrence.log_messages for occurrence in occurrences)


@pytest.mark.fork_only
@pytest.mark.parametrize(
    ("options", "of_worker", "of_job"),
    [({}, 400, 400), ({"max_parallel_jobs": 150}, 152, 150)],
)
def test_the_registered_capacity_counts_jobs(
    scheduler, start_worker, gate, options, of_worker, of_job
):
    start_worker(waiting_at(gate, concurrency_per_process=100, **options), max_parallel_jobs=4)

    registration = scheduler.wait_for(Kind.REGISTRATION)[0]

    configs = json.loads(registration["metadata"])["JobConfigs"]
    assert registration["maxParallelJobs"] == of_worker
    assert [config["MaxParallelJobs"] for config in configs] == [of_job, 4]


@pytest.mark.fork_only
@pytest.mark.parametrize("transport", ["memory", "rabbitmq", "kafka"])
def test_more_than_a_thousand_jobs_run_at_once(scheduler, start_worker, gate):
    def app(worker):
        @worker.job("CallJob", concurrency_per_process=600)
        async def call(ctx):
            await asyncio.Future()

    start_worker(app, max_parallel_jobs=2, heartbeat_interval=1, shutdown_timeout=0)

    for _ in range(1210):
        scheduler.dispatch("CallJob")

    scheduler.wait_for_heartbeat(lambda heartbeat: heartbeat["currentJobs"] == 1200)
    scheduler.wait_for_heartbeat()
    assert max(heartbeat["currentJobs"] for heartbeat in scheduler.heartbeats) == 1200


@pytest.mark.fork_only
@pytest.mark.parametrize("limit", ["max_parallel_jobs", "concurrency_limit"])
def test_a_jobs_own_limit_counts_jobs_and_not_processes(scheduler, start_worker, limit):
    def app(worker):
        running = set()

        @worker.job("CallJob", concurrency_per_process=10, **{limit: 3})
        async def call(ctx):
            running.add(ctx)
            await asyncio.sleep(0.3)
            most = len(running)
            running.remove(ctx)
            return most

    start_worker(app, max_parallel_jobs=1)

    occurrences = [scheduler.dispatch("CallJob") for _ in range(9)]

    assert max(int(each.wait_until_finished().result) for each in occurrences) == 3


@pytest.mark.fork_only
def test_a_drain_waits_for_all_jobs_and_returns_those_that_outlast_it(
    scheduler, start_worker, runs
):
    def app(worker):
        @worker.job("CallJob", concurrency_per_process=10)
        async def call(ctx, kind):
            ctx.log("started")
            if runs.note(ctx) > 1:
                return [ctx.retry_count, ctx.checkpoint]
            while kind == "endless" or not ctx.is_draining:
                await asyncio.sleep(0.02)
            if kind == "resumable":
                ctx.save_checkpoint(41)
            return "in the drain"

    worker = start_worker(app, max_parallel_jobs=1, shutdown_timeout=2)
    quick, resumable, endless = occurrences = [
        scheduler.dispatch("CallJob", kind) for kind in ("quick", "resumable", "endless")
    ]
    scheduler.wait_until(lambda: count_started(occurrences) == 3, "three jobs to start")

    worker.stop()

    assert "3 running job(s)" in worker.output
    assert quick.wait_until_finished().result == "in the drain"
    assert resumable.final_statuses == endless.final_statuses == []
    start_worker(app)
    assert resumable.wait_until_finished().result == "[0,41]"
    assert endless.wait_until_finished().result == "[0,null]"


@pytest.mark.slow
@pytest.mark.fork_only
@pytest.mark.parametrize("transport", ["rabbitmq"])
def test_a_thousand_jobs_that_wait_for_one_slot_keep_no_other_name_out(
    scheduler, start_worker, gate
):
    def app(worker):
        waiting_at(gate, concurrency_per_process=1000)(worker)
        worker.add_job("ExportJob", hang)

    worker = start_worker(app, max_parallel_jobs=1, shutdown_timeout=0)
    scheduler.dispatch("ExportJob").wait_for_log("started")
    worker.send_signal(signal.SIGSTOP)  # Or it would stop consuming before all have come.
    for _ in range(1010):
        scheduler.dispatch("CallJob")
    scheduler.wait_until_queued("CallJob", 10)
    worker.send_signal(signal.SIGCONT)

    for _ in range(4):  # Each takes half a second, in which the instance would stop consuming.
        other = scheduler.dispatch("PlainJob")
        other.cancel()
        assert other.wait_until_finished().status is Status.CANCELLED
