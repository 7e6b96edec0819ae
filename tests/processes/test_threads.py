"""`isolation="thread"`: jobs run in the worker, and stop when they notice the request."""

import asyncio
import os
import threading
import time
from pathlib import Path

import pytest

from tests.support.messages import Status
from tests.support.wine import find_process

pytestmark = pytest.mark.parametrize("isolation", ["thread"])


def test_a_job_runs_in_the_worker_while_heartbeats_and_other_jobs_go_on(scheduler, start_worker):
    def app(worker):
        worker.add_job("BlockingJob", lambda ctx: time.sleep(600))
        worker.add_job("PidJob", lambda ctx: os.getpid())

    worker = start_worker(app, heartbeat_interval=0.2, job_heartbeat_interval=0.2)

    scheduler.dispatch("BlockingJob").wait_for_job_heartbeats(2)
    scheduler.wait_for_heartbeat()

    pid = int(scheduler.dispatch("PidJob").wait_until_finished().result)
    assert find_process(pid).pid == worker.pid
    assert [process.pid for process in worker.family()] == [worker.pid]


def test_a_job_stops_at_a_check_a_log_call_or_an_await(scheduler, start_worker):
    def app(worker):
        @worker.job("LoopJob")
        def loop(ctx, checkpoint):
            try:
                ctx.log("started")
                while True:
                    time.sleep(0.01)
                    ctx.debug("tick") if checkpoint == "log" else ctx.raise_if_aborted()
            finally:
                ctx.log(f"cleaned up: {ctx.abort_reason}")

        @worker.job("AsyncJob")
        async def wait(ctx):
            try:
                ctx.log("started")
                await asyncio.sleep(600)
            finally:
                ctx.log(f"cleaned up: {ctx.abort_reason}")

    start_worker(app, kill_grace=600)
    timed = scheduler.dispatch("LoopJob", "check", executionTimeoutSeconds=1)

    for name, data in [("LoopJob", "check"), ("LoopJob", "log"), ("AsyncJob", None)]:
        occurrence = scheduler.dispatch(name, data)
        occurrence.wait_for_log("started")
        occurrence.cancel()

        assert occurrence.wait_until_finished().status is Status.CANCELLED
        assert "cleaned up: cancelled" in occurrence.log_messages

    assert timed.wait_until_finished().status is Status.TIMED_OUT
    assert "cleaned up: timeout" in timed.log_messages


def test_a_job_that_ignores_the_grace_is_reported_and_then_muted(scheduler, start_worker, tmp_path):
    go_on = tmp_path / "go-on"

    def app(worker):
        @worker.job("DeafJob", execution_timeout=0.2)
        def deaf(ctx):
            while not go_on.exists():
                time.sleep(0.01)
            try:
                ctx.log("too late")
            finally:
                print("<woke up>", flush=True)

    worker = start_worker(app, kill_grace=0.1)

    occurrence = scheduler.dispatch("DeafJob").wait_until_finished()
    go_on.touch()
    worker.wait_for_output("<woke up>")
    worker.stop()

    assert [status["status"] for status in occurrence.final_statuses] == [Status.TIMED_OUT]
    assert "may still be running" in occurrence.error
    assert "too late" not in occurrence.log_messages


def test_a_worker_whose_slots_are_all_stuck_reports_the_jobs_and_exits_1(scheduler, start_worker):
    def app(worker):
        worker.add_job("DeafJob", lambda ctx: time.sleep(600), execution_timeout=0.2)

    worker = start_worker(app, kill_grace=0.1, max_parallel_jobs=2)

    first = scheduler.dispatch("DeafJob").wait_until_finished()
    second = scheduler.dispatch("DeafJob")

    assert worker.wait_for_exit() == 1
    assert "stuck in threads" in worker.output
    assert first.status is second.status is Status.TIMED_OUT


def test_a_stuck_thread_keeps_its_slot(scheduler, start_worker, gate):
    def app(worker):
        worker.add_job("DeafJob", lambda ctx: gate.wait(), execution_timeout=0.1)
        worker.add_job("BusyJob", lambda ctx: threading.Event().wait(600))
        worker.add_job("NextJob", lambda ctx: "done")

    start_worker(app, kill_grace=0.1, max_parallel_jobs=2, job_heartbeat_interval=0.1)
    scheduler.dispatch("DeafJob").wait_until_finished()
    busy = scheduler.dispatch("BusyJob")
    busy.wait_until_running()

    waiting = scheduler.dispatch("NextJob")
    busy.wait_for_job_heartbeats(3)
    assert waiting.statuses == []
    gate.open()

    assert waiting.wait_until_finished().result == "done"


@pytest.mark.posix_only
@pytest.mark.parametrize("transport", ["rabbitmq"])
def test_the_package_imports_and_runs_without_fork_and_posix_modules(scheduler, start_script):
    worker = start_script(Path(__file__).with_name("app_without_posix.py"))

    occurrence = scheduler.dispatch("PidJob").wait_until_finished()

    assert occurrence.result == str(worker.pid)
    worker.stop()
