"""`jobs_per_process` trades some isolation for speed, and keeps the hard kill."""

import asyncio
import os
import time

import pytest

from tests.processes.stubborn import block_signals, hold_the_gil_for_ever
from tests.support.messages import Status
from tests.support.wine import find_process


def app(worker):
    def work(ctx, action=None):
        ctx.log(os.getpid())
        if action == "raise":
            raise ValueError("bad row")
        if action == "exit":
            os._exit(1)
        if action == "sleep":
            time.sleep(600)
        if action == "hang":
            block_signals()
            hold_the_gil_for_ever()

    worker.add_job("ReusedJob", work, max_retries=0)
    worker.add_job("OtherJob", work)
    worker.add_job("FreshJob", work, jobs_per_process=1)


def pid_of(occurrence):
    return int(occurrence.wait_until_finished().log_messages[0])


def test_a_process_runs_that_many_jobs_and_is_then_replaced(scheduler, start_worker, waiter):
    start_worker(app, jobs_per_process=3)

    pids = [pid_of(scheduler.dispatch("ReusedJob")) for _ in range(5)]

    assert pids == [pids[0]] * 3 + [pids[3]] * 2
    assert pids[0] != pids[3]
    waiter.until(lambda: not find_process(pids[0]), "the first process to exit")


def test_a_process_serves_one_job_name_and_a_job_can_opt_out(scheduler, start_worker):
    start_worker(app, jobs_per_process=0)

    names = ["ReusedJob", "OtherJob", "FreshJob"] * 2
    pids = [pid_of(scheduler.dispatch(name)) for name in names]

    assert pids[:2] == pids[3:5]
    assert len(set(pids)) == 4


@pytest.mark.parametrize(
    ("action", "status", "is_kept"),
    [
        ("raise", Status.FAILED, True),
        ("exit", Status.FAILED, False),
        ("sleep", Status.TIMED_OUT, False),
        ("hang", Status.TIMED_OUT, False),
    ],
)
def test_a_reused_process_survives_an_exception_but_no_crash_or_timeout(
    scheduler, start_worker, action, status, is_kept
):
    start_worker(app, jobs_per_process=0, kill_grace=0.2)
    first = pid_of(scheduler.dispatch("ReusedJob"))

    timeout = 1 if status is Status.TIMED_OUT else None
    troubled = scheduler.dispatch("ReusedJob", action, executionTimeoutSeconds=timeout)

    assert (pid_of(troubled), troubled.status) == (first, status)
    assert bool(find_process(first)) is is_kept
    following = scheduler.dispatch("ReusedJob")
    assert (pid_of(following) == first, following.status) == (is_kept, Status.COMPLETED)


def test_a_reused_process_keeps_its_event_loop_and_mutes_an_earlier_job(scheduler, start_worker):
    def app(worker):
        earlier = []

        @worker.job("AsyncJob", jobs_per_process=0)
        async def work(ctx):
            earlier.append((ctx, asyncio.get_running_loop()))
            first_ctx, first_loop = earlier[0]
            first_ctx.log("from the first context")
            return [len(earlier), first_loop is asyncio.get_running_loop()]

    start_worker(app)

    first, second = (scheduler.dispatch("AsyncJob").wait_until_finished() for _ in range(2))

    assert second.result == "[2,true]"
    assert (first.log_messages, second.log_messages) == (["from the first context"], [])
