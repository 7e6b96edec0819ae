"""A job that dies without a result is a failed attempt that says how it died."""

import ctypes
import os
import re
import signal
import sys
import time
from pathlib import Path

import psutil
import pytest

from milvaion_worker.execution.process_pool import SPARES
from tests.processes.stubborn import announce, processes_of, remaining, start_subprocesses
from tests.support import wine
from tests.support.jobs import succeed
from tests.support.messages import Status
from tests.support.waiting import DEADLINE

pytestmark = pytest.mark.every_configuration

SEGFAULT = "crashed with an access violation" if wine.DIRECTORY else "killed by SIGSEGV"


def read_address_zero():
    # Not by a call through ctypes, which on Windows turns the fault into an exception.
    return ctypes.c_int.from_address(8).value


def exit_while_a_child_holds_the_socket():
    # A fork from C skips Python's hooks, so the child keeps the job's end of the socket open.
    libc = ctypes.PyDLL(None)
    if libc.fork() == 0:
        libc.sleep(600)
    os._exit(7)


@pytest.mark.parametrize(
    ("die", "expected"),
    [
        (read_address_zero, [SEGFAULT, "in read_address_zero", "in fragile"]),
        (lambda: os._exit(0), ["exited with code 0", "without returning a result"]),
        (lambda: sys.exit(), ["sys.exit() with code 0"]),
        (lambda: sys.exit(3), ["sys.exit() with code 3"]),
        pytest.param(
            exit_while_a_child_holds_the_socket,
            ["exited with code 7"],
            marks=pytest.mark.posix_only,
        ),
    ],
    ids=["segfault", "os._exit(0)", "sys.exit()", "sys.exit(3)", "socket held by a child"],
)
def test_a_crash_is_retried_then_failed_with_its_cause(scheduler, start_worker, die, expected):
    def app(worker):
        @worker.job("FragileJob", max_retries=1, base_retry_delay=0)
        def fragile(ctx):
            ctx.log(f"last words {ctx.retry_count}")
            die()

    start_worker(app)

    occurrence = scheduler.dispatch("FragileJob").wait_until_finished()

    assert occurrence.status is Status.FAILED
    assert [text for text in expected if text not in occurrence.error] == []
    assert {"last words 0", "last words 1"} <= set(occurrence.log_messages)
    assert expected[0] in occurrence.wait_for_dead_letter()["exception"]


def test_an_outside_sigkill_fails_that_job_alone_and_ends_its_subprocesses(scheduler, start_worker):
    def app(worker):
        @worker.job("HungryJob", max_retries=0)
        def hungry(ctx):
            announce(ctx, start_subprocesses())
            time.sleep(600)

    worker = start_worker(app, shutdown_timeout=0)
    victim, neighbour = scheduler.dispatch("HungryJob"), scheduler.dispatch("HungryJob")
    doomed, spared = processes_of(victim), processes_of(neighbour)

    doomed[0].kill()

    assert victim.wait_until_finished().status is Status.FAILED
    if not wine.DIRECTORY:
        assert "killed by SIGKILL" in victim.error
        assert "running out of memory" in victim.error
    # With its parent dead, nothing ties a process in a session of its own to the job.
    assert remaining(doomed[:-1]) == []
    assert remaining(spared) == spared
    worker.stop()
    assert worker.family() == []


def spares_of(worker):
    if wine.DIRECTORY:
        return [process for process in worker.family() if process.pid != worker.pid]
    [template] = psutil.Process(worker.pid).children()
    return template.children()


def test_a_killed_spare_process_costs_no_job_an_attempt(scheduler, start_worker, waiter):
    worker = start_worker(lambda worker: worker.add_job("QuickJob", lambda ctx: "done"))
    spares = waiter.until(lambda: spares_of(worker), "a spare process")

    for spare in spares:
        spare.send_signal(signal.SIGKILL)
    waiter.until(lambda: not remaining(spares), "the spares to be reaped")

    occurrence = scheduler.dispatch("QuickJob").wait_until_finished()
    assert (occurrence.result, occurrence.retries) == ("done", [])


@pytest.mark.fork_only
@pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc")
def test_a_job_that_is_cancelled_before_its_process_reads_the_request_never_starts(
    scheduler, start_worker, waiter, runs
):
    def has_pending_signal(process):
        return not re.search(r"ShdPnd:\s+0+\n", Path(f"/proc/{process.pid}/status").read_text())

    def ready_spares():
        spares = [spare for spare in spares_of(worker) if spare.status() == psutil.STATUS_SLEEPING]
        return len(spares) == SPARES and spares

    worker = start_worker(
        lambda worker: worker.add_job("QuickJob", runs.noting(succeed)), kill_grace=DEADLINE
    )
    spares = waiter.until(ready_spares, "the spare processes")
    for spare in spares:
        spare.suspend()
    (occurrence := scheduler.dispatch("QuickJob")).wait_until_running()

    occurrence.cancel()
    waiter.until(lambda: any(map(has_pending_signal, spares)), "the abort signal")
    for spare in spares:
        spare.resume()

    assert occurrence.wait_until_finished().status is Status.CANCELLED
    assert runs.count(occurrence) == 0
