"""A job can always be stopped, and takes what it started with it."""

import asyncio
import contextlib
import time

import pytest

from milvaion_worker import JobAborted
from tests.processes.stubborn import (
    announce,
    block_signals,
    hold_the_gil_for_ever,
    processes_of,
    remaining,
    start_subprocesses,
)
from tests.support.messages import Status
from tests.support.wine import find_process

# Longer than any wait in a test, so that only an interrupt can end a job in time.
FOR_EVER = 600

pytestmark = pytest.mark.every_configuration


def stuck_app(worker):
    @worker.job("StuckJob")
    def stuck(ctx):
        block_signals()
        announce(ctx)
        hold_the_gil_for_ever()

    worker.add_job("QuickJob", lambda ctx: "done")


def test_a_job_stuck_in_c_with_signals_blocked_is_killed_at_timeout_plus_grace(
    scheduler, start_worker
):
    worker = start_worker(stuck_app, execution_timeout=1, kill_grace=0.5)

    stuck = scheduler.dispatch("StuckJob").wait_until_finished()

    assert stuck.status is Status.TIMED_OUT
    assert "killed, because it did not stop within 0.5 s" in stuck.error
    assert stuck.final_statuses[0]["durationMs"] >= 1490
    assert not find_process(stuck.wait_for_log("running")["data"]["pids"][0])
    worker.stop()
    assert stuck.retries == stuck.dead_letters == []


def test_heartbeats_and_other_jobs_go_on_while_a_job_is_stuck_in_c(scheduler, start_worker):
    start_worker(stuck_app, heartbeat_interval=0.2, job_heartbeat_interval=0.2, kill_grace=0.2)
    stuck = scheduler.dispatch("StuckJob")
    processes = processes_of(stuck)

    assert scheduler.dispatch("QuickJob").wait_until_finished().result == "done"
    stuck.wait_for_job_heartbeats(2)
    scheduler.wait_for_heartbeat()
    scheduler.wait_for_heartbeat()
    assert remaining(processes) == processes

    stuck.cancel()
    assert stuck.wait_until_finished().status is Status.CANCELLED
    assert remaining(processes) == []


@pytest.mark.posix_only  # On Windows, it takes the GIL to write the stack.
def test_a_hard_kill_on_timeout_shows_where_the_job_was_stuck(scheduler, start_worker):
    def app(worker):
        @worker.job("StuckJob", execution_timeout=1)
        def render_report(ctx):
            hold_the_gil_for_ever()

    start_worker(app, kill_grace=0.5)

    stuck = scheduler.dispatch("StuckJob").wait_until_finished()

    assert stuck.status is Status.TIMED_OUT
    assert "in hold_the_gil_for_ever" in stuck.error
    assert "in render_report" in stuck.error
    assert "invoker.py" not in stuck.error


def test_a_cancel_interrupts_a_sleep_and_runs_its_finally(scheduler, start_worker):
    @contextlib.contextmanager
    def cleaning_up(ctx):
        try:
            ctx.log("sleeping")
            yield
        except BaseException as error:
            ctx.log(type(error).__name__)
            raise
        finally:
            # A blocked event loop is interrupted 50 ms after a cancel. This cleanup must not be.
            time.sleep(0.1)
            ctx.log(f"cleaned up: {ctx.abort_reason}")

    def app(worker):
        @worker.job("PlainJob")
        def plain(ctx):
            with cleaning_up(ctx), contextlib.suppress(Exception):
                time.sleep(FOR_EVER)

        @worker.job("AsyncJob")
        async def awaiting(ctx):
            with cleaning_up(ctx):
                await asyncio.sleep(FOR_EVER)

        @worker.job("BlockedLoopJob")
        async def blocking(ctx):
            with cleaning_up(ctx):
                time.sleep(FOR_EVER)

    start_worker(app, kill_grace=FOR_EVER)

    for name, exceptions in [
        ("PlainJob", ["JobAborted"]),
        # On a busy machine even an idle loop can miss its turn to cancel the task.
        ("AsyncJob", ["CancelledError", "JobAborted"]),
        ("BlockedLoopJob", ["JobAborted"]),
    ]:
        occurrence = scheduler.dispatch(name)
        occurrence.wait_for_log("sleeping")
        occurrence.cancel()

        assert occurrence.wait_until_finished().status is Status.CANCELLED
        assert occurrence.log_messages[1] in exceptions
        assert occurrence.log_messages[2] == "cleaned up: cancelled"


def test_a_job_that_was_told_to_stop_cannot_change_its_outcome(scheduler, start_worker):
    def app(worker):
        @worker.job("DefiantJob")
        def defiant(ctx, reaction):
            try:
                ctx.log("sleeping")
                time.sleep(FOR_EVER)
            except JobAborted:
                if reaction == "raise":
                    raise ValueError("not now") from None
                if reaction == "ignore":
                    time.sleep(FOR_EVER)
            return "done"

    worker = start_worker(app, kill_grace=0.5)
    occurrences = [scheduler.dispatch("DefiantJob", x) for x in ("return", "raise", "ignore")]

    for occurrence in occurrences:
        occurrence.wait_for_log("sleeping")
        occurrence.cancel()

    assert [o.wait_until_finished().status for o in occurrences] == [Status.CANCELLED] * 3
    worker.stop()
    assert [o.retries + o.dead_letters for o in occurrences] == [[]] * 3


@pytest.mark.parametrize("is_stuck", [False, True], ids=["interrupted", "killed"])
def test_subprocesses_are_gone_before_a_stopped_job_is_reported(scheduler, start_worker, is_stuck):
    def app(worker):
        @worker.job("ShellJob")
        def shell(ctx):
            if is_stuck:
                block_signals()
            announce(ctx, start_subprocesses())
            time.sleep(FOR_EVER)

    start_worker(app, kill_grace=0.2 if is_stuck else FOR_EVER)
    stopped, neighbour = scheduler.dispatch("ShellJob"), scheduler.dispatch("ShellJob")
    doomed, spared = processes_of(stopped), processes_of(neighbour)

    stopped.cancel()

    assert stopped.wait_until_finished().status is Status.CANCELLED
    assert remaining(doomed) == []
    assert remaining(spared) == spared
