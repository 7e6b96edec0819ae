"""A job's own memory is limited."""

import mmap
import os
import subprocess
import sys
import time

import pytest

from milvaion_worker import ConfigurationError, Worker, WorkerOptions
from tests.support.jobs import succeed, wait_at
from tests.support.messages import Status

HOARD = "import time; hoard = b'x' * 120_000_000; time.sleep(600)"
LAUNCH = "import subprocess, sys; subprocess.Popen(sys.argv[1:])"


def test_a_job_past_its_limit_is_killed_and_its_neighbour_is_not(scheduler, start_worker, gate):
    def app(worker):
        warmed = []
        worker.warm_up(lambda: warmed.append(b"x" * 200_000_000))
        worker.add_job("ModestJob", wait_at(gate), memory_limit_mb=80)
        worker.add_job("HoardJob", lambda ctx: exec(HOARD), memory_limit_mb=80, max_retries=0)

        @worker.job("ParentJob", memory_limit_mb=80, max_retries=0)
        def leave_a_hoarding_orphan(ctx):
            subprocess.run([sys.executable, "-c", LAUNCH, sys.executable, "-c", HOARD], check=True)
            time.sleep(600)

    start_worker(app)
    modest = scheduler.dispatch("ModestJob")
    modest.wait_for_log("started")

    for name in ("HoardJob", "ParentJob"):
        killed = scheduler.dispatch(name).wait_until_finished()
        assert killed.status is Status.FAILED
        assert "above its memory_limit_mb of 80" in killed.error
    gate.open()

    assert modest.wait_until_finished().status is Status.COMPLETED


def test_a_limit_is_refused_where_jobs_are_threads():
    worker = Worker(WorkerOptions(worker_id="shop", isolation="thread"))

    with pytest.raises(ConfigurationError, match="needs isolation='fork'"):
        worker.add_job("MailJob", succeed, memory_limit_mb=80)


@pytest.mark.posix_only
def test_memory_that_a_job_shares_with_its_own_fork_counts(scheduler, start_worker):
    def app(worker):
        @worker.job("PoolJob", memory_limit_mb=40, max_retries=0, execution_timeout=20)
        def load_and_fork(ctx):
            rows = b"x" * 80 * 2**20
            os.fork()
            time.sleep(600)
            return len(rows)

    start_worker(app)

    assert "memory_limit_mb of 40" in scheduler.dispatch("PoolJob").wait_until_finished().error


def test_a_file_that_was_mapped_in_a_warm_up_does_not_count(scheduler, start_worker, tmp_path):
    weights = tmp_path / "weights"
    weights.write_bytes(b"x" * 120 * 2**20)

    def app(worker):
        with weights.open("rb") as file:
            model = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        worker.warm_up(lambda: model.find(b"y"))

        @worker.job("ScoreJob", memory_limit_mb=60, max_retries=0, execution_timeout=2)
        def read_it_all(ctx):
            model.find(b"y")
            time.sleep(600)

    start_worker(app)

    assert scheduler.dispatch("ScoreJob").wait_until_finished().status is Status.TIMED_OUT


@pytest.mark.fork_only
def test_pages_that_a_job_copies_after_a_quiet_spell_count(scheduler, start_worker, gate):
    """Its resident size stays the same, and it had been measured and found small."""

    def app(worker):
        warmed = bytearray(b"x") * 120 * 2**20

        @worker.job("ScoreJob", memory_limit_mb=60, max_retries=0)
        def write_to_the_model(ctx):
            gate.wait()
            warmed[::4096] = bytes(len(warmed) // 4096)
            time.sleep(600)

        worker.add_job("HoardJob", lambda ctx: exec(HOARD), memory_limit_mb=60, max_retries=0)

    start_worker(app)
    quiet = scheduler.dispatch("ScoreJob")
    quiet.wait_until_running()
    scheduler.dispatch("HoardJob").wait_until_finished()  # The same round measures both.
    assert quiet.status is Status.RUNNING

    gate.open()

    assert "memory_limit_mb of 60" in quiet.wait_until_finished().error


def test_a_subprocess_that_starts_after_a_quiet_spell_counts(scheduler, start_worker, gate):
    def app(worker):
        @worker.job("ParentJob", memory_limit_mb=60, max_retries=0)
        def start_a_hoarder_late(ctx):
            gate.wait()
            subprocess.run([sys.executable, "-c", HOARD])

        worker.add_job("HoardJob", lambda ctx: exec(HOARD), memory_limit_mb=60, max_retries=0)

    start_worker(app)
    quiet = scheduler.dispatch("ParentJob")
    quiet.wait_until_running()
    scheduler.dispatch("HoardJob").wait_until_finished()  # The same round measures both.

    gate.open()

    assert "memory_limit_mb of 60" in quiet.wait_until_finished().error
