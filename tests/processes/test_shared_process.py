"""Jobs with `concurrency_per_process` share a process, and each keeps what is its own."""

import asyncio
import logging
import os
import sys
import threading
import time
from typing import Annotated

import pytest

from milvaion_worker import Depends
from tests.support.messages import Status
from tests.support.wine import find_process


def sharing(gate, **options):
    def app(worker):
        @worker.job("CallJob", **{"concurrency_per_process": 3} | options)
        async def call(ctx):
            ctx.log("started", data={"pid": os.getpid()})
            try:
                await gate.wait_on_loop()
            finally:
                ctx.log(f"ended by {ctx.abort_reason}")

        worker.add_job("PlainJob", lambda ctx: "done")

    return app


def pid_of(occurrence):
    return occurrence.wait_for_log("started")["data"]["pid"]


def dispatch(scheduler, count, name="CallJob"):
    return [scheduler.dispatch(name, {"number": number}) for number in range(count)]


def endings(occurrences):
    return [occurrence.wait_until_finished().status for occurrence in occurrences]


def test_a_process_is_filled_before_the_next_is_started(scheduler, start_worker, gate):
    start_worker(sharing(gate), max_parallel_jobs=4)

    pids = [pid_of(occurrence) for occurrence in dispatch(scheduler, 5)]

    assert sorted(map(pids.count, set(pids))) == [2, 3]


def test_each_job_keeps_its_own_log_hook_dependency_and_result(scheduler, start_worker, gate):
    async def session(ctx):
        yield f"session {ctx.data['number']}"
        ctx.log(f"closed {ctx.data['number']}")

    def app(worker):
        @worker.around_job
        def hook(ctx):
            yield
            logging.getLogger("hook").info("after %s", ctx.data["number"])

        @worker.job("CallJob", concurrency_per_process=3)
        async def call(ctx, own: Annotated[str, Depends(session)]):
            ctx.log("started")
            await gate.wait_on_loop()
            await asyncio.to_thread(logging.getLogger("app").info, own)
            return ctx.data["number"]

    start_worker(app, max_parallel_jobs=1)
    occurrences = dispatch(scheduler, 3)
    for occurrence in occurrences:
        occurrence.wait_for_log("started")

    gate.open()

    for n, occurrence in enumerate(occurrences):
        assert occurrence.wait_until_finished().result == str(n)
        assert occurrence.log_messages == ["started", f"session {n}", f"closed {n}", f"after {n}"]


def test_jobs_that_start_together_get_one_pool_which_outlasts_them(
    scheduler, start_worker, gate, tmp_path
):
    journal = tmp_path / "journal"

    async def open_pool():
        with journal.open("a", buffering=1) as file:
            file.write("opening ")
            await gate.wait_on_loop()
            yield object()
            file.write("closed")

    def app(worker):
        @worker.around_job
        def hook(ctx):
            ctx.log("entered")
            yield

        @worker.job("CallJob", concurrency_per_process=3)
        async def call(ctx, pool: Annotated[object, Depends(open_pool, scope="process")]):
            return [os.getpid(), id(pool)]

    worker = start_worker(app)
    occurrences = dispatch(scheduler, 3)
    for occurrence in occurrences:
        occurrence.wait_for_log("entered")

    gate.open()

    results = {occurrence.wait_until_finished().result for occurrence in occurrences}
    assert results == {scheduler.dispatch("CallJob").wait_until_finished().result}
    worker.stop()
    assert journal.read_text() == "opening closed"


def test_a_cancel_and_a_timeout_stop_one_job_and_leave_the_process(scheduler, start_worker, gate):
    start_worker(sharing(gate), kill_grace=10)
    kept, cancelled = dispatch(scheduler, 2)
    timed_out = scheduler.dispatch("CallJob", executionTimeoutSeconds=1)
    pid_of(cancelled)

    cancelled.cancel()

    assert endings([cancelled, timed_out]) == [Status.CANCELLED, Status.TIMED_OUT]
    assert "ended by cancelled" in cancelled.log_messages
    assert "ended by timeout" in timed_out.log_messages
    assert " in wait_on_loop\n" in timed_out.error
    assert "milvaion job" not in timed_out.error
    gate.open()
    assert endings([kept]) == [Status.COMPLETED]
    assert kept.log_messages == ["started", "ended by None"]
    assert pid_of(kept) == pid_of(timed_out) == pid_of(scheduler.dispatch("CallJob"))


@pytest.mark.parametrize(
    "how", ["raise", "raise in a group", "exit", "exit in a task", "stop the loop"]
)
def test_what_ends_a_job_does_not_end_its_neighbours(scheduler, start_worker, gate, runs, how):
    async def leave():
        sys.exit(3)

    def app(worker):
        @worker.job("CallJob", concurrency_per_process=2, max_retries=0)
        async def call(ctx, is_bad=False):
            runs.note(ctx)
            ctx.log("started")
            if not is_bad:
                return await gate.wait_on_loop()
            if how == "stop the loop":
                asyncio.get_running_loop().stop()
                await asyncio.sleep(0)
            elif how == "raise in a group":
                async with asyncio.TaskGroup() as group:
                    group.create_task(asyncio.to_thread(int, "bad row"))
            elif how != "raise":
                await (leave() if how == "exit" else asyncio.create_task(leave()))
            raise ValueError("bad row")

    start_worker(app)
    neighbour = scheduler.dispatch("CallJob")
    neighbour.wait_for_log("started")

    bad = scheduler.dispatch("CallJob", True)
    assert endings([bad]) == [Status.FAILED]

    gate.open()
    assert endings([neighbour]) == [Status.COMPLETED]
    assert runs.count(neighbour) == runs.count(bad) == 1


def test_a_process_takes_no_more_than_its_jobs_per_process(scheduler, start_worker, gate, waiter):
    gate.open()
    start_worker(sharing(gate, jobs_per_process=3))

    pids = [pid_of(scheduler.dispatch("CallJob").wait_until_finished()) for _ in range(4)]

    assert pids[:3] == [pids[0]] * 3
    assert pids[3] != pids[0]
    waiter.until(lambda: not find_process(pids[0]), "the first process to exit")


def test_progress_takes_no_thread_for_each_job(scheduler, start_worker, gate):
    def app(worker):
        @worker.job("CallJob", concurrency_per_process=2)
        async def call(ctx):
            before = threading.active_count()
            ctx.progress(1, 2)
            ctx.progress(2, 2, "newest")
            ctx.log(f"{threading.active_count() - before} more threads")
            await gate.wait_on_loop()

    start_worker(app)
    occurrence = scheduler.dispatch("CallJob")

    occurrence.wait_for_log("newest")
    assert "0 more threads" in occurrence.log_messages


@pytest.mark.posix_only
def test_a_jobs_own_fork_does_not_go_on_with_the_neighbours(scheduler, start_worker, gate, runs):
    def app(worker):
        @worker.job("CallJob", concurrency_per_process=2)
        async def call(ctx, forks=False):
            ctx.log("started")
            if not forks:
                await gate.wait_on_loop()
                return runs.note(ctx)
            if pid := os.fork():
                return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
            raise ValueError("in the fork")

    start_worker(app)
    neighbour = scheduler.dispatch("CallJob")
    neighbour.wait_for_log("started")

    assert scheduler.dispatch("CallJob", True).wait_until_finished().result == "1"

    gate.open()
    assert neighbour.wait_until_finished().result == "1"


@pytest.mark.posix_only
def test_the_process_may_open_a_connection_for_each_job(scheduler, start_worker):
    def app(worker):
        import resource

        limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))

        @worker.job("CallJob", concurrency_per_process=500)
        async def call(ctx):
            return len([os.open(os.devnull, os.O_RDONLY) for _ in range(500)])

    start_worker(app)

    assert scheduler.dispatch("CallJob").wait_until_finished().result == "500"


def test_another_name_gets_a_slot_although_the_shared_one_always_has_work(scheduler, start_worker):
    def app(worker):
        @worker.job("CallJob", concurrency_per_process=2)
        async def call(ctx):
            ctx.log("started")
            await asyncio.Future()

        worker.add_job("PlainJob", lambda ctx: "done")

    start_worker(app, max_parallel_jobs=1)
    first, second = dispatch(scheduler, 2)
    second.wait_for_log("started")
    plain, third = scheduler.dispatch("PlainJob"), scheduler.dispatch("CallJob")

    for occurrence in (first, second):
        occurrence.cancel()
        occurrence.wait_until_finished()

    assert endings([plain]) == [Status.COMPLETED]
    third.wait_for_log("started")


@pytest.mark.fork_only
def test_a_job_runs_alone_and_for_free_if_its_process_gets_no_thread(scheduler, start_worker):
    def app(worker):
        os.register_at_fork(after_in_child=lambda: threading.stack_size(2**60))

        @worker.job("CallJob", concurrency_per_process=2, max_retries=0)
        async def call(ctx):
            return "done"

    start_worker(app)

    occurrence = scheduler.dispatch("CallJob").wait_until_finished()

    assert occurrence.result == "done"
    occurrence.wait_for_log("refused a thread")


def test_a_job_that_cancels_all_tasks_costs_its_neighbour_no_retry(scheduler, start_worker, runs):
    def app(worker):
        @worker.job("CallJob", concurrency_per_process=2, max_retries=0)
        async def call(ctx, tidies=False):
            ctx.log("started")
            if tidies:
                for task in asyncio.all_tasks() - {asyncio.current_task()}:
                    task.cancel()
            elif runs.note(ctx) == 1:
                await asyncio.Future()

    start_worker(app)
    neighbour = scheduler.dispatch("CallJob")
    neighbour.wait_for_log("started")

    assert endings([scheduler.dispatch("CallJob", True), neighbour]) == [Status.COMPLETED] * 2
    assert runs.count(neighbour) == 2


@pytest.mark.fork_only
def test_calls_that_jobs_have_abandoned_leave_threads_for_later_ones(scheduler, start_worker):
    def app(worker):
        @worker.job("CallJob", concurrency_per_process=2)
        async def call(ctx):
            began = threading.Semaphore(0)
            calls = [
                asyncio.create_task(asyncio.to_thread(lambda: began.release() or time.sleep(600)))
                for _ in range(20)
            ]
            await asyncio.to_thread(lambda: [began.acquire() for _ in calls])
            for each in calls:
                each.cancel()
            return os.getpid()

    start_worker(app)

    assert len({scheduler.dispatch("CallJob").wait_until_finished().result for _ in range(3)}) == 1


@pytest.mark.fork_only
def test_a_stopped_job_does_not_wait_for_a_thread_of_the_pool_that_it_opened(
    scheduler, start_worker
):
    async def open_pool():
        began = threading.Event()
        upkeep = asyncio.create_task(asyncio.to_thread(lambda: began.set() or time.sleep(600)))
        await asyncio.to_thread(began.wait)
        yield upkeep

    def app(worker):
        @worker.job("CallJob", concurrency_per_process=2)
        async def call(ctx, pool: Annotated[object, Depends(open_pool, scope="process")]):
            ctx.log("started", data={"pid": os.getpid()})
            await asyncio.Future()

    start_worker(app, shutdown_timeout=0)
    first = scheduler.dispatch("CallJob")
    pid = pid_of(first)

    first.cancel()

    assert endings([first]) == [Status.CANCELLED]
    assert pid_of(scheduler.dispatch("CallJob")) == pid


def test_a_job_whose_awaited_task_is_cancelled_with_a_neighbour_runs_again_after_its_thread(
    scheduler, start_worker, gate, runs, tmp_path
):
    journal = tmp_path / "journal"

    def write(word):
        with journal.open("a") as file:
            file.write(f"{word} ")

    def app(worker):
        refreshes = []

        @worker.job("CallJob", concurrency_per_process=2, max_retries=0)
        async def call(ctx, uses_a_thread=False):
            if runs.note(ctx) > 1:
                return write("again")
            if uses_a_thread:
                asyncio.get_running_loop().run_in_executor(
                    None, lambda: (gate.wait(), write("end"))
                )
            refreshes.append(refreshes[0] if refreshes else asyncio.create_task(asyncio.sleep(600)))
            ctx.log("started")
            return await refreshes[0]

        worker.add_job("PlainJob", lambda ctx: None)

    start_worker(app)
    cancelled, neighbour = scheduler.dispatch("CallJob"), scheduler.dispatch("CallJob", True)
    cancelled.wait_for_log("started")
    neighbour.wait_for_log("started")

    cancelled.cancel()
    assert endings([cancelled]) == [Status.CANCELLED]
    scheduler.dispatch("PlainJob").wait_until_finished()  # It would follow an early return.
    gate.open()

    assert endings([neighbour]) == [Status.COMPLETED]
    assert journal.read_text() == "end again "
