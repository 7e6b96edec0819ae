"""A user's test suite, which test_under_pytest.py runs in a pytest of its own."""

import asyncio
import logging
import signal
import threading

import psutil
import pytest

from milvaion_worker import Worker, WorkerOptions
from milvaion_worker.testing import LocalScheduler, run_job

worker = Worker(WorkerOptions(worker_id="guest", max_parallel_jobs=2))


@worker.job("TalkJob")
def talk(ctx):
    print("printed by the job")
    logging.getLogger("app").info("logged by the job")
    return "done"


@worker.job("HangJob")
def hang(ctx):
    threading.Event().wait()


def footprint():
    process, root = psutil.Process(), logging.getLogger()
    return {
        "children": process.children(recursive=True),
        "descriptors": process.num_fds(),
        "threads": threading.enumerate(),
        "logging": (root.level, [(handler, list(handler.filters)) for handler in root.handlers]),
        "signals": [signal.getsignal(number) for number in signal.Signals],
        "loop": asyncio.get_event_loop(),
    }


@pytest.fixture(autouse=True)
def current_loop():
    asyncio.set_event_loop(loop := asyncio.new_event_loop())
    yield
    loop.close()


def test_nothing_is_left_behind(capfd):
    before = footprint()
    for isolated in (True, False, True):
        with LocalScheduler(worker, isolated=isolated):
            pass
        with LocalScheduler(worker, isolated=isolated) as scheduler:
            assert scheduler.dispatch("TalkJob").wait().result == "done"
        assert footprint() == before
        assert run_job(worker, "TalkJob", isolated=isolated).result == "done"
        assert footprint() == before
    assert capfd.readouterr().out == "printed by the job\n" * 6


def wait_on_scheduler():
    with LocalScheduler(worker) as scheduler:
        scheduler.dispatch("HangJob").wait()


@pytest.mark.timeout(1, method="signal", func_only=True)
@pytest.mark.parametrize(
    "wait",
    [
        wait_on_scheduler,
        lambda: run_job(worker, "HangJob"),
        lambda: run_job(worker, "HangJob", isolated=True),
    ],
)
def test_the_tests_timeout_ends_a_hanging_job(wait):
    before = footprint()
    with pytest.raises(pytest.fail.Exception, match="Timeout"):
        wait()
    assert footprint() == before
