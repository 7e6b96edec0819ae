"""What a job inherits from the worker, and what it does not."""

import ctypes
import json
import multiprocessing
import os
import random
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor

import psutil
import pytest

from tests.processes.stubborn import announce, processes_of
from tests.support import wine


@pytest.fixture
def fork_server():
    """What a job inherits is the subject here, so a worker imports nothing ahead of its time."""
    return False


def results_of(scheduler, name, count):
    """One after the other, and more than there are spare processes."""
    return [json.loads(scheduler.dispatch(name).wait_until_finished().result) for _ in range(count)]


@pytest.mark.fork_only
def test_each_job_starts_from_the_warmed_state_and_sees_no_other_jobs_changes(
    scheduler, start_worker
):
    def app(worker):
        history = ["imported"]
        worker.warm_up(lambda: history.append(f"warmed in {os.getpid()}"))

        @worker.job("ModelJob")
        def predict(ctx):
            history.append("ran")
            return history

    worker = start_worker(app)

    expected = ["imported", f"warmed in {worker.pid}", "ran"]
    assert results_of(scheduler, "ModelJob", 4) == [expected] * 4


@pytest.mark.posix_only
def test_a_job_holds_no_socket_but_its_own_and_passes_on_none(scheduler, start_worker):
    def app(worker):
        @worker.job("WaitJob")
        def wait(ctx):
            announce(ctx, [subprocess.Popen(["sleep", "600"], close_fds=False).pid])
            time.sleep(600)

    worker = start_worker(app)
    occurrences = [scheduler.dispatch("WaitJob") for _ in range(4)]

    assert psutil.Process(worker.pid).net_connections("tcp")
    for job, program in map(processes_of, occurrences):
        assert [held.family for held in job.net_connections("all")] == [socket.AF_UNIX]
        assert program.net_connections("all") == []


@pytest.mark.fork_only
def test_each_job_draws_different_random_numbers(scheduler, start_worker):
    def app(worker):
        import numpy

        @worker.warm_up
        def seed():
            random.seed(1)
            numpy.random.seed(1)

        worker.add_job("DiceJob", lambda ctx: [random.random(), numpy.random.random()])

    start_worker(app)

    from_random, from_numpy = zip(*results_of(scheduler, "DiceJob", 4), strict=True)

    assert len(set(from_random)) == len(set(from_numpy)) == 4


def test_a_job_may_use_multiprocessing(scheduler, start_worker):
    def app(worker):
        @worker.job("ParallelJob", max_retries=0)
        def parallel(ctx, method):
            context = multiprocessing.get_context(method)
            with context.Pool(1) as pool:
                from_pool = pool.map(abs, [-1, -2])
            with ProcessPoolExecutor(1, context) as executor:
                from_executor = executor.submit(abs, -3).result()
            sleeper = context.Process(target=time.sleep, args=[600])
            sleeper.start()
            sleeper.terminate()
            sleeper.join()
            return [*from_pool, from_executor, sleeper.exitcode]

    start_worker(app)

    for method in ["spawn"] if wine.DIRECTORY else ["fork", "spawn", "forkserver"]:
        occurrence = scheduler.dispatch("ParallelJob", method).wait_until_finished()
        assert occurrence.result == f"[1,2,3,{-signal.SIGTERM}]", method


@pytest.mark.posix_only
def test_a_process_that_a_job_forks_keeps_its_exit_code_and_reports_nothing(
    scheduler, start_worker
):
    def app(worker):
        @worker.job("ForkingJob", max_retries=0)
        def forking(ctx):
            codes = []
            for end in (lambda: "from the child", sys.exit, lambda: sys.exit(3), lambda: 1 / 0):
                if (pid := os.fork()) == 0:
                    return end()
                codes.append(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
            return codes

    start_worker(app)

    assert results_of(scheduler, "ForkingJob", 1) == [[0, 0, 3, 1]]


@pytest.mark.fork_only
def test_each_print_appears_exactly_once(scheduler, start_worker):
    def app(worker):
        # The output is a file, so all of these stay in a buffer until something flushes them.
        print("<on import>")
        ctypes.CDLL(None).puts(b"<from C on import>")
        worker.warm_up(lambda: print("<on warm-up>"))

        @worker.job("ChattyJob", max_retries=0)
        def chatty(ctx, number):
            print(f"<line {number}>")
            if number == 0:
                os.kill(os.getpid(), signal.SIGKILL)
            print(f"<error {number}>", file=sys.stderr)
            print(f"<unfinished line {number}>", end="")
            ctypes.CDLL(None).puts(f"<from C {number}>".encode())

    worker = start_worker(app)
    for number in range(4):
        scheduler.dispatch("ChattyJob", number).wait_until_finished()
    worker.stop()

    expected = ["<on import>", "<from C on import>", "<on warm-up>", "<line 0>"]
    for kind in ("line", "error", "unfinished line", "from C"):
        expected += [f"<{kind} {number}>" for number in (1, 2, 3)]
    assert {text: worker.output.count(text) for text in expected} == dict.fromkeys(expected, 1)


@pytest.mark.fork_only
def test_a_job_does_not_run_the_apps_exit_hooks(scheduler, start_worker):
    def app(worker):
        import atexit

        atexit.register(print, "<closing the pool>")
        worker.add_job("QuickJob", lambda ctx: 1)

    worker = start_worker(app)
    results_of(scheduler, "QuickJob", 2)
    worker.stop()

    assert worker.output.count("<closing the pool>") == 1


@pytest.mark.fork_only
def test_the_apps_garbage_is_finalized_only_in_the_worker(scheduler, start_worker):
    def app(worker):
        import gc

        class Cycle:
            def __init__(self):
                self.itself, self.pid = self, os.getpid()

            def __del__(self):
                print("<finalized>" if self.pid == os.getpid() else "<finalized again>")

        worker_pid = os.getpid()
        os.register_at_fork(
            before=lambda: os.getpid() == worker_pid and Cycle(),
            after_in_child=lambda: [[] for _ in range(50_000)],  # Enough to start a collection.
        )
        worker.add_job("CollectJob", lambda ctx: gc.isenabled())

    worker = start_worker(app)
    assert results_of(scheduler, "CollectJob", 1) == [True]
    worker.stop()

    assert "<finalized again>" not in worker.output


@pytest.mark.fork_only
def test_a_thread_already_running_gets_a_warning_that_names_it(scheduler, start_worker):
    def app(worker):
        @worker.warm_up
        def start_thread():
            threading.Thread(
                target=time.sleep, args=[600], name="metrics-pump", daemon=True
            ).start()

        worker.add_job("CountJob", lambda ctx: threading.active_count())

    worker = start_worker(app)

    [warning] = [line for line in worker.output.splitlines() if "metrics-pump" in line]
    assert "WARNING" in warning
    assert results_of(scheduler, "CountJob", 1) == [1]
