"""A template that is stopped or blocked holds up neither a stop nor the worker's exit."""

import os
import signal
import threading

import psutil
import pytest

from tests.processes.stubborn import announce, block_signals, processes_of, start_subprocesses
from tests.support.jobs import hang, succeed
from tests.support.messages import Status

pytestmark = pytest.mark.posix_only


def alive(processes):
    """Only the template could reap the zombies."""
    return [p for p in processes if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]


def stubborn(ctx):
    block_signals()
    announce(ctx, start_subprocesses())
    threading.Event().wait()


def app(worker):
    worker.add_job("MailJob", succeed)
    worker.add_job("ExportJob", hang)
    worker.add_job("StubbornJob", stubborn)


def test_jobs_are_stopped_and_the_probes_fail_until_it_answers_again(
    scheduler, start_worker, waiter, port, get
):
    start_worker(app, kill_grace=0.5, health_port=port)
    cancelled = scheduler.dispatch("StubbornJob")
    processes = processes_of(cancelled)
    timed = scheduler.dispatch("ExportJob", executionTimeoutSeconds=2)
    timed.wait_for_log("started")
    template = processes[0].parent()

    template.suspend()
    cancelled.cancel()

    assert cancelled.wait_until_finished().status is Status.CANCELLED
    waiter.until(lambda: not alive(processes), "the kernel to end what was killed")
    assert timed.wait_until_finished().status is Status.TIMED_OUT
    assert "stopped by timeout" in timed.log_messages
    assert ("in hang" in timed.error, "killed" in timed.error) == (True, False)
    for reply in (get("/livez"), get("/readyz")):
        assert (reply.status_code, "does not answer" in reply.text) == (503, True)

    template.resume()
    assert scheduler.dispatch("MailJob").wait_until_finished().result == "done"
    waiter.until(lambda: get("/readyz").status_code == 200, "the worker to be ready again")


def test_two_sigterms_end_the_worker_and_all_its_processes(scheduler, start_worker, waiter):
    worker = start_worker(app, kill_grace=0.2, shutdown_timeout=600)
    processes_of(scheduler.dispatch("StubbornJob"))[0].parent().suspend()
    for _ in range(3):  # More than there are spare processes.
        scheduler.dispatch("ExportJob")
    scheduler.catch_up()

    worker.send_signal(signal.SIGTERM)
    worker.wait_for_output("Stopping")
    worker.stop()

    waiter.until(lambda: not worker.family(), "all of the worker's processes to end")
    scheduler.wait_until_queued("ExportJob", 4)


@pytest.mark.fork_only
def test_a_worker_gives_up_on_one_that_is_blocked_in_an_at_fork_hook(
    scheduler, start_worker, waiter, tmp_path
):
    blocks = tmp_path / "blocks"

    def blocking_app(worker):
        from milvaion_worker.execution.posix import template_client

        template_client.LONGEST_SILENCE = 4
        os.register_at_fork(before=lambda: blocks.exists() and threading.Event().wait())
        app(worker)

    worker = start_worker(blocking_app)
    scheduler.dispatch("StubbornJob").wait_for_log("running")
    blocks.touch()
    scheduler.dispatch("ExportJob")

    assert worker.wait_for_exit() == 1
    assert "has not answered for 4 s" in worker.output
    waiter.until(lambda: not worker.family(), "all of the worker's processes to end")
    scheduler.wait_until_queued("ExportJob", 2)


@pytest.mark.fork_only
def test_a_sigterm_ends_a_start_that_an_at_fork_hook_blocks(start_worker):
    def block():
        print("<blocked>", flush=True)
        threading.Event().wait()

    def blocking_app(worker):
        os.register_at_fork(before=block)
        app(worker)

    worker = start_worker(blocking_app, wait=False)
    worker.wait_for_output("<blocked>")

    worker.stop()

    assert worker.family() == []
