"""What a job leaves behind: its exit hooks run, and its semaphores go."""

import json
import os
import signal
import tempfile
import threading
from pathlib import Path

import psutil
import pytest

from tests.processes.stubborn import block_signals, hold_the_gil_for_ever, remaining
from tests.support.messages import Status

pytestmark = pytest.mark.parametrize("transport", ["memory"])
each_isolation = pytest.mark.parametrize(
    "isolation", ["fork", pytest.param("spawn", marks=pytest.mark.slow)]
)


def mapped_inodes(pid):
    with open(f"/proc/{pid}/maps") as maps:
        return {int(line.split()[4]) for line in maps if "/dev/shm/" in line}


def announce_leftovers(ctx, *paths):
    """Other tests use /dev/shm too, so a job names what it has mapped from there."""
    inodes = mapped_inodes(os.getpid()) - mapped_inodes(os.getppid())
    mapped = [entry.path for entry in os.scandir("/dev/shm") if entry.inode() in inodes]
    pids = [process.pid for process in psutil.Process().children(recursive=True)]
    ctx.log("made", data={"paths": [*mapped, *map(str, paths)], "pids": [os.getpid(), *pids]})


def leftovers_of(occurrence):
    """Returns a function that lists the files and processes of the job that still exist."""
    made = occurrence.wait_for_log("made")["data"]
    assert made["paths"]
    processes = [each for each in psutil.process_iter() if each.pid in made["pids"]]
    return lambda: [*filter(os.path.exists, made["paths"]), *remaining(processes)]


def test_the_jobs_exit_hooks_run_and_the_apps_do_not(scheduler, start_worker, waiter, tmp_path):
    def app(worker):
        import atexit
        import concurrent.futures
        import logging.handlers
        import multiprocessing.util
        import weakref

        kept = []

        def register(owner):
            def say(kind):
                os.write(1, f"<{owner} {kind}>\n".encode())

            class Handler(logging.Handler):
                def close(self):
                    say("handler")

            atexit.register(say, "atexit")
            threading._register_atexit(say, "threading")
            weakref.finalize(worker, say, "finalize")
            multiprocessing.util.Finalize(None, say, ["multiprocessing"], exitpriority=0)
            kept.append(Handler())
            kept.append(tempfile.TemporaryDirectory(prefix=owner, dir=tmp_path))

        register("app")
        daemon = multiprocessing.get_context("fork").Process(target=signal.pause, daemon=True)
        daemon.start()

        @worker.job("UntidyJob")
        def untidy(ctx):
            register("job")
            atexit.register(lambda: 1 / 0)
            # None of these may hold up the hooks.
            kept.append(executor := concurrent.futures.ThreadPoolExecutor(1))
            executor.submit(threading.Event().wait)
            threading.Thread(target=threading.Event().wait).start()
            multiprocessing.get_context("fork").Process(target=signal.pause).start()
            return [os.getpid(), daemon.pid]

    worker = start_worker(app, kill_grace=600)
    job, daemon = json.loads(scheduler.dispatch("UntidyJob").wait_until_finished().result)
    waiter.until(lambda: not psutil.pid_exists(job), "the job's process to exit")

    kinds = ["atexit", "threading", "finalize", "multiprocessing", "handler"]
    said = [line for line in worker.output.splitlines() if line.startswith("<")]
    assert sorted(said) == sorted(f"<job {kind}>" for kind in kinds)
    assert [path.name[:3] for path in tmp_path.iterdir()] == ["app"]
    assert psutil.Process(daemon).status() != psutil.STATUS_ZOMBIE


@pytest.mark.parametrize(("ending", "kill_grace"), [("returns", 0.5), ("is cancelled", 600)])
@each_isolation
def test_a_stuck_exit_hook_changes_no_outcome(scheduler, start_worker, waiter, ending, kill_grace):
    def app(worker):
        import atexit

        @worker.job("StuckJob")
        def stuck(ctx):
            atexit.register(hold_the_gil_for_ever)
            atexit.register(print, "<exiting>")
            ctx.log("started", data={"pid": os.getpid()})
            while ending != "returns":
                threading.Event().wait(0.05)

    worker = start_worker(app, kill_grace=kill_grace)
    occurrence = scheduler.dispatch("StuckJob")
    pid = occurrence.wait_for_log("started")["data"]["pid"]
    if ending != "returns":
        occurrence.cancel()
    occurrence.wait_until_finished()
    waiter.until(lambda: not psutil.pid_exists(pid), "the job's process to be ended")

    assert occurrence.status is (Status.COMPLETED if ending == "returns" else Status.CANCELLED)
    assert "killed" not in str([occurrence.statuses, occurrence.log_messages])
    assert "<exiting>" in worker.output


@pytest.mark.parametrize(
    ("isolation", "before_the_fork"),
    [
        ("fork", True),
        pytest.param("fork", False, marks=pytest.mark.slow),
        pytest.param("spawn", False, marks=pytest.mark.slow),
    ],
)
def test_joblib_leaves_nothing_whether_the_job_returns_or_crashes(
    scheduler, start_worker, waiter, before_the_fork
):
    def app(worker):
        def compute():
            import joblib
            import numpy

            array = numpy.ones(1000)
            parallel = joblib.Parallel(n_jobs=2, max_nbytes=100, return_as="generator")
            results = parallel(joblib.delayed(getattr)(array, "filename") for _ in range(2))
            return Path(next(results)).parent, results

        if before_the_fork:
            list(compute()[1])

        @worker.job("ParallelJob", max_retries=0)
        def parallel(ctx, crashes):
            folder, rest = compute()
            announce_leftovers(ctx, folder)
            if crashes:
                os.kill(os.getpid(), signal.SIGKILL)
            list(rest)

    worker = start_worker(app)
    for crashes, status in [(False, Status.COMPLETED), (True, Status.FAILED)]:
        assert "leaked" not in worker.output
        occurrence = scheduler.dispatch("ParallelJob", crashes)
        left = leftovers_of(occurrence)
        assert occurrence.wait_until_finished().status is status
        waiter.until(lambda left=left: not left(), "the clean-up")
    worker.stop()


@each_isolation
def test_a_pool_that_is_left_open_leaves_nothing(scheduler, start_worker, waiter):
    def app(worker):
        import multiprocessing.forkserver
        import multiprocessing.util

        multiprocessing.forkserver.set_forkserver_preload([])
        multiprocessing.forkserver.ensure_running()
        pools = []

        @worker.job("PoolJob", max_retries=0)
        def use_pools(ctx):
            for method in ("spawn", "forkserver"):
                pools.append(multiprocessing.get_context(method).Pool(1))
                assert pools[-1].map(abs, [-1]) == [1]
            announce_leftovers(ctx, multiprocessing.util.get_temp_dir())

    worker = start_worker(app)
    occurrence = scheduler.dispatch("PoolJob").wait_until_finished()
    assert occurrence.status is Status.COMPLETED
    left = leftovers_of(occurrence)

    waiter.until(lambda: not left(), "the clean-up")
    assert "leaked" not in worker.output
    worker.stop()


def hoarding_app(worker):
    import multiprocessing
    import subprocess
    from multiprocessing import resource_tracker

    @worker.job("HoardJob", max_retries=0, memory_limit_mb=100)
    def hoard(ctx, then):
        held = [multiprocessing.get_context("spawn").Lock()]
        # While this lives, the tracker waits.
        subprocess.Popen(["sleep", "600"], pass_fds=[resource_tracker.getfd()])
        block_signals()
        announce_leftovers(ctx)
        if then == "grow":
            held.append(b"x" * 150 * 2**20)
        hold_the_gil_for_ever()


@pytest.mark.parametrize("isolation", ["fork", "spawn"])
def test_a_killed_jobs_semaphores_are_gone_when_it_is_reported(scheduler, start_worker):
    def app(worker):
        from multiprocessing import resource_tracker

        resource_tracker.ensure_running()
        hoarding_app(worker)

    worker = start_worker(app, kill_grace=0.2)
    cancelled, killed, grown = (scheduler.dispatch("HoardJob", each) for each in ("", "", "grow"))
    left = {occurrence: leftovers_of(occurrence) for occurrence in (cancelled, killed, grown)}

    cancelled.cancel()
    os.kill(killed.wait_for_log("made")["data"]["pids"][0], signal.SIGKILL)

    for occurrence, left_by_it in left.items():
        occurrence.wait_until_finished()
        assert left_by_it() == []
    assert "memory_limit_mb" in grown.error
    worker.stop()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=["stop", "kill"])
@each_isolation
def test_a_jobs_semaphores_go_with_its_worker(scheduler, start_worker, waiter, number):
    worker = start_worker(hoarding_app, kill_grace=0.2, shutdown_timeout=0)
    left = leftovers_of(scheduler.dispatch("HoardJob", ""))

    worker.send_signal(number)

    waiter.until(lambda: not worker.family(), "all processes to end")
    assert [each for each in left() if isinstance(each, str)] == []


@pytest.mark.slow
def test_a_tracker_that_never_finishes_is_killed(scheduler, start_worker):
    def app(worker):
        from multiprocessing import resource_tracker

        @worker.job("CrashJob", max_retries=0)
        def crash(ctx):
            resource_tracker.ensure_running()
            tracker = psutil.Process(resource_tracker._resource_tracker._pid)
            while not tracker.cmdline():
                pass
            tracker.suspend()
            ctx.log("started", data={"pid": tracker.pid})
            os._exit(1)

    start_worker(app)
    occurrence = scheduler.dispatch("CrashJob").wait_until_finished()

    assert not psutil.pid_exists(occurrence.wait_for_log("started")["data"]["pid"])


@pytest.mark.parametrize(
    ("isolation", "imports_first"), [("fork", False), ("fork", True), ("spawn", False)]
)
def test_shared_memory_outlives_the_jobs_that_attach_to_it(scheduler, start_worker, imports_first):
    def app(worker):
        if imports_first:
            import multiprocessing.shared_memory  # noqa: F401

        @worker.job("ReadJob", max_retries=0)
        def read(ctx, name):
            from multiprocessing import get_context
            from multiprocessing.shared_memory import SharedMemory

            SharedMemory(name)
            child = get_context("spawn").Process(target=SharedMemory, args=[name])
            child.start()
            child.join()
            os._exit(7 + child.exitcode)

    # In a new interpreter, since the tests' fork server has imported multiprocessing.
    worker = start_worker(app, env={"TZ": "UTC"}, max_parallel_jobs=1)

    with tempfile.NamedTemporaryFile(dir="/dev/shm") as segment:
        segment.truncate(1)
        occurrence = scheduler.dispatch("ReadJob", Path(segment.name).name).wait_until_finished()

        assert "exited with code 7" in occurrence.error
        assert os.path.exists(segment.name)
    assert "leaked" not in worker.output


def test_slow_exit_hooks_do_not_pile_up_processes(scheduler, start_worker, gate):
    def app(worker):
        import atexit

        worker.add_job("SlowExitJob", lambda ctx: atexit.register(gate.wait) and None)

    worker = start_worker(app, max_parallel_jobs=1, kill_grace=600, heartbeat_interval=0.2)
    occurrences = [scheduler.dispatch("SlowExitJob") for _ in range(12)]
    occurrences[2].wait_until_finished()
    for _ in range(5):
        scheduler.wait_for_heartbeat()

    # The worker, its template, three that are exiting, and what was started before the third was.
    assert len(worker.family()) <= 8
    assert occurrences[-1].statuses == []
    gate.open()
    assert occurrences[-1].wait_until_finished().status is Status.COMPLETED
