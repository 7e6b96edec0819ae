"""An error of the worker's own costs at most the job that met it."""

import asyncio
import contextlib
import importlib
import os

import pytest

from tests.support.jobs import hang, succeed
from tests.support.messages import Status
from tests.support.wine import find_process


def break_function(module_name, name, when):
    """Make one of the SDK's functions raise for the calls that `when` picks."""
    module = importlib.import_module(f"milvaion_worker.{module_name}")
    original = getattr(module, name)

    def broken(*arguments, **keywords):
        if when(*arguments, **keywords):
            raise ZeroDivisionError
        return original(*arguments, **keywords)

    setattr(module, name, broken)


def test_an_error_inside_an_attempt_fails_that_job_alone(scheduler, start_worker):
    def app(worker):
        break_function("protocol.outgoing", "final_status", lambda *a: a[2].result == "odd")
        break_function("protocol.outgoing", "log_line", lambda *a: a[2].message == "odd")
        break_function("protocol.outgoing", "running", lambda *a: a[1].job.name == "StartJob")
        worker.add_job("StartJob", hang)
        worker.add_job("ReportJob", lambda ctx: "odd")
        worker.add_job("MailJob", succeed)
        worker.add_job("ExportJob", hang)

        @worker.job("LogJob")
        def log_and_hang(ctx):
            ctx.log(os.getpid())
            ctx.log("odd")
            hang(ctx)

    worker = start_worker(app)
    neighbour = scheduler.dispatch("ExportJob")
    neighbour.wait_for_log("started")

    for name in ("StartJob", "ReportJob", "LogJob"):
        victim = scheduler.dispatch(name).wait_until_finished()
        assert victim.status is Status.FAILED
        assert "internal error (ZeroDivisionError)" in victim.wait_for_dead_letter()["exception"]
        worker.wait_for_output(f"{name} {victim.id}: an internal error of the worker\nTraceback")

    pid = int(victim.log_messages[0])
    scheduler.wait_until(lambda: not find_process(pid), "the failed job's process to end")
    assert scheduler.dispatch("MailJob").wait_until_finished().result == "done"
    neighbour.cancel()
    assert neighbour.wait_until_finished().status is Status.CANCELLED
    worker.stop()
    assert scheduler.count_queued("ReportJob") == 0
    assert "No connection" not in worker.output


def test_a_job_that_cannot_be_reported_at_all_stays_in_the_queue(scheduler, start_worker):
    def app(worker):
        break_function("protocol.outgoing", "final_status", lambda *_: True)
        worker.add_job("MailJob", succeed)

    worker = start_worker(app)
    occurrence = scheduler.dispatch("MailJob")
    worker.wait_for_output("an internal error of the worker", 2)
    worker.stop()

    start_worker(lambda worker: worker.add_job("MailJob", succeed))
    assert occurrence.wait_until_finished().result == "done"


@pytest.mark.parametrize("transport", ["memory"])
def test_a_side_task_that_fails_is_logged_once_and_started_again(scheduler, start_worker):
    def app(worker):
        failures = [True] * 3

        def fail_a_few_times(*_arguments, **_keywords):
            with contextlib.suppress(IndexError):
                return failures.pop()

        break_function("protocol.outgoing", "heartbeat", fail_a_few_times)
        worker.add_job("MailJob", succeed)

    worker = start_worker(app, heartbeat_interval=0.1)

    scheduler.wait_for_heartbeat()
    worker.stop()

    assert worker.output.count("The task that sends heartbeats failed") == 1
    assert "ZeroDivisionError" in worker.output


@pytest.mark.parametrize("transport", ["memory"])
@pytest.mark.parametrize("isolation", ["fork", "spawn", "thread"])
def test_a_task_that_breaks_the_closing_loop_does_not_undo_its_jobs_success(
    scheduler, start_worker, isolation
):
    async def stop_the_loop_at_its_end():
        try:
            await asyncio.Event().wait()
        finally:
            asyncio.get_running_loop().stop()

    async def mail(ctx):
        mail.leftover = asyncio.create_task(stop_the_loop_at_its_end())
        await asyncio.sleep(0)
        return "done"

    worker = start_worker(lambda worker: worker.add_job("MailJob", mail), isolation=isolation)

    assert scheduler.dispatch("MailJob").wait_until_finished().result == "done"
    worker.wait_for_output("A job's event loop failed to close")
