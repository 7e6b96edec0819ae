"""Whichever of the worker's processes is signalled, no job is lost and no process is left."""

import contextlib
import signal
import time

import psutil
import pytest

from tests.processes.stubborn import (
    announce,
    block_signals,
    hold_the_gil_for_ever,
    processes_of,
    start_subprocesses,
)
from tests.support.messages import Status
from tests.support.workers import STOP_SIGNAL

pytestmark = pytest.mark.every_configuration


def stuck_app(worker):
    @worker.job("ExportJob")
    def export(ctx):
        block_signals()
        announce(ctx, start_subprocesses())
        hold_the_gil_for_ever()


def healthy_app(worker):
    worker.add_job("ExportJob", lambda ctx: f"done at retry {ctx.retry_count}")


@pytest.mark.parametrize("transport", ["rabbitmq"])
def test_kill_9_of_the_worker_leaves_no_process_and_the_job_is_redelivered(
    scheduler, start_worker, waiter
):
    worker = start_worker(stuck_app)
    occurrence = scheduler.dispatch("ExportJob")
    assert set(processes_of(occurrence)) <= set(worker.family())

    worker.send_signal(signal.SIGKILL)

    waiter.until(lambda: not worker.family(), "all of the worker's processes to end")
    start_worker(healthy_app)
    assert occurrence.wait_until_finished().result == "done at retry 0"
    assert "Redelivery" in [log["category"] for log in occurrence.logs]


@pytest.mark.parametrize("transport", ["rabbitmq"])
@pytest.mark.posix_only
def test_when_the_template_dies_the_worker_requeues_its_jobs_and_exits_1(
    scheduler, start_worker, waiter
):
    def app(worker):
        @worker.job("ExportJob")
        def export(ctx):
            sleepers = [psutil.Popen(["sleep", "600"], process_group=group) for group in (None, 0)]
            announce(ctx, [sleeper.pid for sleeper in sleepers])
            time.sleep(600)

    worker = start_worker(app)
    occurrence = scheduler.dispatch("ExportJob")
    job = processes_of(occurrence)[0]

    # The job dies with its template, and the worker may notice only once it is gone.
    worker.send_signal(signal.SIGSTOP)
    job.parent().kill()
    waiter.until(lambda: job not in worker.family(), "the job to die")
    worker.send_signal(signal.SIGCONT)

    assert worker.wait_for_exit() == 1
    assert "The process that forks jobs has died: it was killed by SIGKILL" in worker.output
    waiter.until(lambda: not worker.family(), "all of the worker's processes to end")
    start_worker(healthy_app)
    assert occurrence.wait_until_finished().result == "done at retry 0"


def test_a_stop_signal_to_every_process_lets_the_running_job_finish(
    scheduler, start_worker, tmp_path
):
    go_on = tmp_path / "go-on"

    def app(worker):
        @worker.job("ExportJob")
        def export(ctx):
            announce(ctx)
            while not go_on.exists():
                time.sleep(0.01)

    worker = start_worker(app)
    occurrence = scheduler.dispatch("ExportJob")
    processes_of(occurrence)

    for process in worker.family():
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(STOP_SIGNAL)
    go_on.touch()

    assert worker.wait_for_exit() == 0
    assert occurrence.status is Status.COMPLETED
    assert worker.family() == []
