"""`/stacks` says where each running job is, and the job does not notice."""

import asyncio
import ctypes
import json
import multiprocessing
import os
import select
import signal
import struct
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.processes.stubborn import hold_the_gil_for_ever
from tests.support.messages import Status

pytestmark = pytest.mark.posix_only


def wait_for_a_lock():
    with (lock := threading.Lock()), lock:
        pass


async def await_a_reply():
    await asyncio.Event().wait()


def on_a_lock(ctx):
    wait_for_a_lock()


def with_signals_blocked(ctx):
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    wait_for_a_lock()


def on_its_thread(ctx):
    ThreadPoolExecutor().submit(wait_for_a_lock).result()


def spinning(ctx):
    while True:
        pass


def in_c(ctx):
    threading.Timer(0.05, print).start()  # Like a library's thread, it then waits for the GIL too.
    hold_the_gil_for_ever()


async def awaiting(ctx):
    await await_a_reply()


async def blocking_the_loop(ctx):
    wait_for_a_lock()


@pytest.fixture
def stack_of(get, waiter):
    """Asks until the job has got as far as `function`."""

    def ask(occurrence, function):
        def stack():
            jobs = {job["occurrence_id"]: job for job in get("/stacks").json()["jobs"]}
            found = jobs.get(occurrence.id, {}).get("stack") or ""
            return found if f" in {function}" in found else None

        return waiter.until(stack, f"{function} on the stack")

    return ask


def test_it_finds_each_job_and_shows_only_the_jobs_own_frames(
    scheduler, start_worker, port, stack_of
):
    innermost = {
        on_a_lock: "wait_for_a_lock",
        with_signals_blocked: "wait_for_a_lock",
        on_its_thread: "wait_for_a_lock",
        awaiting: "await_a_reply",
        blocking_the_loop: "wait_for_a_lock",
        spinning: "spinning",
        in_c: "hold_the_gil_for_ever",
    }

    def app(worker):
        for handler in innermost:
            worker.add_job(handler.__name__, handler)

    start_worker(app, health_port=port, max_parallel_jobs=1, kill_grace=0.2)

    for handler, function in innermost.items():
        occurrence = scheduler.dispatch(handler.__name__)
        stack = stack_of(occurrence, function)
        occurrence.cancel()

        assert f" in {handler.__name__}" in stack
        assert "milvaion_worker/" not in stack
        assert ("Another thread" in stack) == (handler in (on_its_thread, in_c))
        assert "holds the GIL" in stack or handler is not in_c
        assert occurrence.wait_until_finished().status is Status.CANCELLED
        assert "Thread 0x" not in "".join(occurrence.log_messages) + (occurrence.error or "")


@pytest.mark.parametrize("library", [ctypes.CDLL, ctypes.PyDLL], ids=["without_gil", "with_gil"])
def test_it_does_not_cut_short_a_wait_in_c(
    scheduler, start_worker, port, stack_of, tmp_path, library
):
    """`poll` fails after any signal that its thread handles, whatever the handler's flags."""
    os.mkfifo(fifo := tmp_path / "fifo")
    pipe = os.open(fifo, os.O_RDWR)

    def poll_once(ctx):
        wanted = struct.pack("ihh", os.open(fifo, os.O_RDONLY), select.POLLIN, 0)
        return poll_in_c(wanted)

    def poll_in_c(wanted):
        return library(None).poll(ctypes.create_string_buffer(wanted), 1, -1)

    start_worker(lambda worker: worker.add_job("PollJob", poll_once), health_port=port)
    occurrence = scheduler.dispatch("PollJob")
    stack_of(occurrence, "poll_in_c")
    stack_of(occurrence, "poll_in_c")

    os.write(pipe, b"x")

    assert occurrence.wait_until_finished().result == "1"
    os.close(pipe)


@pytest.mark.parametrize("block", [wait_for_a_lock, hold_the_gil_for_ever])
def test_it_tells_the_jobs_of_a_shared_process_apart(
    scheduler, start_worker, port, get, stack_of, block
):
    async def fetch(ctx):
        if ctx.data:
            block()
        await await_a_reply()

    def app(worker):
        worker.add_job("FetchJob", fetch, concurrency_per_process=10)

    start_worker(app, health_port=port, max_parallel_jobs=1)
    waiting = scheduler.dispatch("FetchJob", False)
    assert "milvaion_worker/" not in stack_of(waiting, "await_a_reply")

    blocking = scheduler.dispatch("FetchJob", True)

    assert "await_a_reply" not in stack_of(blocking, block.__name__)
    first, second = get("/stacks").json()["jobs"]
    assert (first["occurrence_id"], first["pid"]) == (waiting.id, second["pid"])
    if block is wait_for_a_lock:
        own, _, other = first["stack"].partition("Another task is running")
        assert ("await_a_reply" in own, "wait_for_a_lock" in other) == (True, True)
    else:
        assert first["stack"] == "Another job in its process holds the GIL."


@pytest.mark.parametrize("isolation", ["thread"])
def test_it_finds_a_job_in_a_thread_also_after_its_cancel_has_failed(
    scheduler, start_worker, port, get, stack_of, gate, waiter
):
    def app(worker):
        worker.add_job("WaitJob", lambda _: gate.wait())

    start_worker(app, health_port=port, kill_grace=0.1)
    occurrence = scheduler.dispatch("WaitJob")
    assert "milvaion_worker/" not in stack_of(occurrence, "wait")

    occurrence.cancel()

    def states():
        return [job["state"] for job in get("/jobs").json()["jobs"]]

    waiter.until(lambda: states() == ["stuck"], "the job to be listed as stuck")
    stack_of(occurrence, "wait")
    gate.open()
    waiter.until(lambda: not states(), "the job to leave the list")


@pytest.mark.fork_only
def test_a_job_sees_no_thread_of_ours_and_its_forks_have_no_handlers_of_ours(
    scheduler, start_worker, port
):
    def report(queue):
        queue.put([signal.getsignal(n) == signal.SIG_DFL for n in (signal.SIGURG, signal.SIGWINCH)])

    def look_around(ctx):
        threads, context = threading.active_count(), multiprocessing.get_context("fork")
        context.Process(target=report, args=[queue := context.SimpleQueue()]).start()
        return [threads, queue.get()]

    start_worker(lambda worker: worker.add_job("LookJob", look_around), health_port=port)

    assert json.loads(scheduler.dispatch("LookJob").wait_until_finished().result) == [1, [True] * 2]


@pytest.mark.fork_only
@pytest.mark.parametrize("threads", [0, 90], ids=["deaf", "busy"])
def test_a_process_that_runs_python_is_never_dumped(scheduler, start_worker, port, get, threads):
    """A dump walks the frames without the GIL, and crashes if they change."""

    def recurse(depth):
        return recurse(depth - 1) if depth else 0

    def spin(start):
        start.wait()
        while True:
            recurse(200)

    def handler(ctx):
        if not threads:
            signal.signal(signal.SIGURG, signal.SIG_DFL)
        start = threading.Event()
        for _ in range(threads):
            threading.Thread(target=spin, args=[start], daemon=True).start()
        ctx.log("running")
        start.set()
        spin(start)

    start_worker(lambda worker: worker.add_job("BusyJob", handler), health_port=port)
    scheduler.dispatch("BusyJob").wait_for_log("running")

    for _ in range(2):
        (job,) = get("/stacks").json()["jobs"]
        assert (job["state"], "holds the GIL" in job["stack"]) == ("running", False)
