"""When a shared process is killed or crashes, only the job at fault is blamed."""

import asyncio
import ctypes
import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from tests.processes.stubborn import (
    announce,
    block_signals,
    hold_the_gil_for_ever,
    processes_of,
    remaining,
)
from tests.support.messages import Status

NEIGHBOURS = 3


async def ignore_cancels():
    while True:
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(600)


async def wait_for_a_thread():
    await asyncio.to_thread(time.sleep, 600)


async def wait_for_another_executor():
    await asyncio.get_running_loop().run_in_executor(ThreadPoolExecutor(), time.sleep, 600)


async def watch_a_thread():
    await asyncio.wait([asyncio.get_running_loop().run_in_executor(None, time.sleep, 600)])


async def watch_a_task_with_a_thread():
    await next(asyncio.as_completed([asyncio.to_thread(time.sleep, 600)]))


async def block():
    time.sleep(600)


async def block_in_a_task():
    await asyncio.create_task(block())


async def block_in_c():
    hold_the_gil_for_ever()


async def block_without_a_trace():
    block_signals()
    hold_the_gil_for_ever()


async def crash():
    ctypes.string_at(8)


async def exit_without_a_trace():
    os._exit(7)


async def fill_the_memory():
    hoard = b"x" * 200 * 2**20
    await asyncio.sleep(len(hoard))


@pytest.fixture
def play(scheduler, start_worker, runs):
    """Dispatches neighbours, and then a culprit. A neighbour's first run never ends by itself."""

    def play(misdeed, *, timeout=0, neighbours_timeout=0, kill_grace=1, **options):
        def app(worker):
            @worker.job("CallJob", **{"concurrency_per_process": 10, "max_retries": 0} | options)
            async def call(ctx, is_culprit=False):
                run = runs.note(ctx)
                ctx.log(f"one of {ctx.headers.get('x-concurrency-per-process', 'any number')}")
                announce(ctx)
                if is_culprit:
                    await misdeed()
                elif run == 1:
                    await asyncio.sleep(600)
                return ctx.retry_count

        start_worker(app, kill_grace=kill_grace)
        neighbours = [
            scheduler.dispatch("CallJob", executionTimeoutSeconds=neighbours_timeout)
            for _ in range(NEIGHBOURS)
        ]
        for neighbour in neighbours:
            neighbour.wait_for_log("running")
        return scheduler.dispatch("CallJob", True, executionTimeoutSeconds=timeout), neighbours

    return play


def assert_ran_again_for_free(neighbours):
    for neighbour in neighbours:
        neighbour.wait_until_finished()
        assert (neighbour.status, neighbour.result) == (Status.COMPLETED, "0")
        assert any("goes back to the queue" in line for line in neighbour.log_messages)
        assert not neighbour.dead_letters


@pytest.mark.parametrize(
    ("misdeed", "place"),
    [
        (ignore_cancels, "ignore_cancels"),
        (wait_for_a_thread, "wait_for_a_thread"),
        (wait_for_another_executor, "wait_for_another_executor"),
        (watch_a_thread, "watch_a_thread"),
        (watch_a_task_with_a_thread, "watch_a_task_with_a_thread"),
        (block, "block"),
        pytest.param(block_in_a_task, "block", marks=pytest.mark.posix_only),
        pytest.param(block_in_c, "block_in_c", marks=pytest.mark.posix_only),
    ],
)
def test_a_job_that_outlasts_its_timeout_is_killed_at_its_first_run(play, runs, misdeed, place):
    culprit, neighbours = play(misdeed, timeout=1)
    processes = processes_of(culprit)

    assert culprit.wait_until_finished().status is Status.TIMED_OUT

    assert remaining(processes) == []
    assert "The job was killed" in culprit.error
    assert f" in {place}\n" in culprit.error + "\n"
    assert "milvaion job" not in culprit.error
    assert_ran_again_for_free(neighbours)
    assert [runs.count(each) for each in (culprit, *neighbours)] == [1, 2, 2, 2]


@pytest.mark.fork_only
@pytest.mark.parametrize("misdeed", [ignore_cancels, block_without_a_trace])
def test_a_cancelled_job_is_killed_if_it_must_be(play, misdeed):
    culprit, neighbours = play(misdeed)
    processes = processes_of(culprit)

    culprit.cancel()

    assert culprit.wait_until_finished().status is Status.CANCELLED
    assert remaining(processes) == []
    assert_ran_again_for_free(neighbours)


@pytest.mark.fork_only
def test_a_timeout_that_comes_while_another_job_blocks_the_loop_is_not_counted(play, runs):
    culprit, neighbours = play(block, neighbours_timeout=3)

    assert_ran_again_for_free(neighbours)

    assert any("was blocked by other code" in line for line in neighbours[0].log_messages)
    (alone,) = processes_of(culprit, attempt=2)
    assert alone.pid not in {
        each.wait_for_log("running", 2)["data"]["pids"][0] for each in neighbours
    }
    assert not culprit.final_statuses


@pytest.mark.fork_only
def test_a_job_that_blocks_without_a_trace_times_out_once_it_is_alone(play):
    culprit, neighbours = play(block_without_a_trace, timeout=1, kill_grace=0.2)

    assert culprit.wait_until_finished().status is Status.TIMED_OUT
    assert_ran_again_for_free(neighbours)


@pytest.mark.parametrize("transport", ["memory", "rabbitmq", "kafka"])
@pytest.mark.fork_only
def test_a_crash_is_blamed_on_the_job_that_crashes_again_alone(play, runs):
    culprit, neighbours = play(crash)

    assert culprit.wait_until_finished().status is Status.FAILED

    assert "CallJob was killed by SIGSEGV" in culprit.error
    assert " in crash\n" in culprit.error
    culprit.wait_for_dead_letter()
    assert_ran_again_for_free(neighbours)
    assert [runs.count(each) for each in (culprit, *neighbours)] == [2, 2, 2, 2]
    culprit.wait_for_log("one of 1")
    for neighbour in neighbours:
        neighbour.wait_for_log(f"one of {NEIGHBOURS}")


@pytest.mark.parametrize(
    ("misdeed", "options", "error"),
    [
        (exit_without_a_trace, {}, "exited with code 7"),
        pytest.param(
            fill_the_memory,
            {"memory_limit_mb": 100},
            "above its memory_limit_mb",
            marks=pytest.mark.posix_only,
        ),
    ],
)
def test_a_culprit_that_leaves_no_trace_is_found_by_halving(play, runs, misdeed, options, error):
    culprit, neighbours = play(misdeed, **options)

    assert culprit.wait_until_finished().status is Status.FAILED

    assert error in culprit.error
    assert runs.count(culprit) <= 3
    assert_ran_again_for_free(neighbours)


@pytest.mark.fork_only
@pytest.mark.parametrize(
    ("misdeed", "options"), [(crash, {}), (block, {"timeout": 1, "retry_on_timeout": True})]
)
def test_the_retries_of_a_culprit_run_alone(scheduler, play, runs, gate, misdeed, options):
    culprit, _ = play(misdeed, max_retries=2, base_retry_delay=0, **options)

    culprit.wait_until_finished()

    assert [retry.headers["x-concurrency-per-process"] for retry in culprit.retries[-2:]] == [1, 1]


def test_the_first_job_of_a_process_is_blamed_at_once_if_it_had_no_neighbour(
    scheduler, start_worker, runs
):
    def app(worker):
        @worker.job("CallJob", concurrency_per_process=10, max_retries=0)
        async def call(ctx):
            runs.note(ctx)
            os._exit(7)

    start_worker(app)

    occurrence = scheduler.dispatch("CallJob").wait_until_finished()

    assert "CallJob exited with code 7" in occurrence.error
    assert runs.count(occurrence) == 1


@pytest.mark.fork_only
def test_many_culprits_are_not_found_one_in_each_round(scheduler, start_worker, runs, gate):
    def app(worker):
        @worker.job("CallJob", concurrency_per_process=16, max_retries=0)
        async def call(ctx):
            runs.note(ctx)
            await gate.wait_on_loop()
            await asyncio.sleep(0.1)  # So that those which run again get to share a process.
            await crash()

    start_worker(app, max_parallel_jobs=4)
    occurrences = [scheduler.dispatch("CallJob") for _ in range(16)]
    scheduler.wait_until(lambda: all(map(runs.count, occurrences)), "all jobs to start")

    gate.open()

    assert {each.wait_until_finished().status for each in occurrences} == {Status.FAILED}
    assert max(map(runs.count, occurrences)) <= 6
