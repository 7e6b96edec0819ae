"""A worker that stops by itself drains, says why, and exits 0."""

import os
import subprocess
import sys

import pytest

from milvaion_worker.events import WorkerStopping
from tests.support.jobs import fail, succeed, wait_at
from tests.support.messages import Status


def telling_why(**handlers):
    def app(worker):
        worker.on(WorkerStopping)(lambda event: print(f"<{event.reason}>", flush=True))
        for name, handler in handlers.items():
            worker.add_job(name, handler, base_retry_delay=0.5, max_retries=1)

    return app


def assert_stopped_because(worker, scheduler, option):
    assert worker.wait_for_exit() == 0
    assert f"Stopping ({option}: " in worker.output
    assert f"<{option}: " in worker.output
    assert scheduler.heartbeats[-1]["isStopping"]


def test_exactly_so_many_attempts_start_and_the_last_may_take_long(scheduler, start_worker, gate):
    worker = start_worker(
        telling_why(QuickJob=succeed, ExportJob=wait_at(gate)),
        stop_after_jobs=5,
        shutdown_timeout=0,
        job_heartbeat_interval=0.1,
    )
    scheduler.dispatch("QuickJob").wait_until_finished()
    scheduler.dispatch("QuickJob").wait_until_finished()
    exports = [scheduler.dispatch("ExportJob") for _ in range(8)]
    exports[2].wait_for_job_heartbeats(2)
    gate.open()

    assert worker.wait_for_exit() == 0
    assert [export.status for export in exports] == [Status.COMPLETED] * 3 + [None] * 5
    assert_stopped_because(worker, scheduler, "stop_after_jobs")
    scheduler.wait_until_queued("ExportJob", 5)


def test_an_idle_worker_stops_after_its_time(scheduler, start_worker):
    worker = start_worker(telling_why(MailJob=succeed), stop_after=0.5)

    assert_stopped_because(worker, scheduler, "stop_after")


def test_memory_that_an_idle_reused_process_keeps_stops_the_worker(scheduler, start_worker):
    leaked = []
    worker = start_worker(
        telling_why(LeakJob=lambda ctx: leaked.append(b"x" * 300_000_000)),
        stop_above_memory_mb=250,
        jobs_per_process=0,
    )

    occurrence = scheduler.dispatch("LeakJob")

    assert_stopped_because(worker, scheduler, "stop_above_memory_mb")
    assert occurrence.status is Status.COMPLETED


@pytest.mark.parametrize("transport", ["rabbitmq", "kafka"])
def test_a_worker_stops_once_nothing_is_queued_or_waits_for_a_retry(scheduler, start_worker):
    app = telling_why(MailJob=succeed, FlakyJob=fail)
    start_worker(app).stop()
    mails = [scheduler.dispatch("MailJob") for _ in range(20)]
    flaky = scheduler.dispatch("FlakyJob")

    worker = start_worker(app, stop_when_empty=True)

    assert_stopped_because(worker, scheduler, "stop_when_empty")
    assert {mail.status for mail in mails} == {Status.COMPLETED}
    assert (flaky.status, len(flaky.starts)) == (Status.FAILED, 2)


def test_one_touch_stops_every_worker_and_not_their_successors(scheduler, start_worker, tmp_path):
    signal_file = tmp_path / "restart"
    app = telling_why(MailJob=succeed)
    old = [start_worker(app, restart_file=signal_file) for _ in range(2)]

    signal_file.touch()

    for worker in old:
        assert_stopped_because(worker, scheduler, "restart_file")
    successor = start_worker(app, restart_file=signal_file)
    assert scheduler.dispatch("MailJob").wait_until_finished().status is Status.COMPLETED
    assert "Stopping" not in successor.output
    os.utime(signal_file, (1, 1))  # As from a machine whose clock is wrong.
    assert_stopped_because(successor, scheduler, "restart_file")


def test_a_touch_while_the_app_loads_counts(scheduler, start_worker, tmp_path):
    def app(worker):
        telling_why(MailJob=succeed)(worker)
        worker.warm_up((tmp_path / "restart").touch)

    worker = start_worker(app, restart_file=tmp_path / "restart")

    assert worker.wait_for_exit() == 0
    assert "<restart_file: " in worker.output


def test_a_touch_just_before_the_process_started_does_not_count():
    script = """
import os, time
from milvaion_worker.runtime.telemetry.host_usage import process_age

for _ in range(20):
    touched_at = time.time()
    if os.fork() == 0:
        print(process_age() < time.time() - touched_at, flush=True)
        os._exit(0)
    os.wait()
"""

    assert set(subprocess.check_output([sys.executable, "-c", script]).split()) == {b"True"}
