"""The test helpers, amid what users' test suites do to a process."""

import subprocess
import sys
import tempfile

from milvaion_worker.testing import run_job
from tests.support.waiting import DEADLINE

FROZEN = """
from datetime import UTC, datetime, timedelta
from freezegun import freeze_time
from milvaion_worker import Status, Worker, WorkerOptions
from milvaion_worker.testing import LocalScheduler

worker = Worker(WorkerOptions(worker_id="shop"))
worker.add_job("EchoJob", lambda ctx: ctx.log("echo") or ctx.data)
worker.add_job("BadJob", lambda ctx: 1 / 0, max_retries=0)

with freeze_time("2020-01-01", real_asyncio=True), LocalScheduler(worker) as client:
    run = client.dispatch("EchoJob", datetime.now(UTC))
    assert run.wait().result == "2020-01-01T00:00:00+00:00"
    assert run.logs()[0].message == "echo"
    assert [each.result for each in client.dispatch_many("EchoJob", range(3)).wait()] == [0, 1, 2]
    later = client.dispatch("EchoJob", delay=datetime.now(UTC) + timedelta(days=1))
    assert later.status() is Status.QUEUED
    client.dispatch("BadJob").wait()
    assert (len(client.dead_jobs()), len(client.runs("EchoJob"))) == (1, 5)
"""


def test_the_local_scheduler_works_while_time_is_frozen():
    command = [sys.executable, "-c", FROZEN]

    done = subprocess.run(command, capture_output=True, text=True, timeout=DEADLINE)

    assert done.returncode == 0, done.stderr


def test_a_job_dispatches_although_tmpdir_is_too_long_for_a_socket(worker, tmp_path, monkeypatch):
    (long := tmp_path / ("long" * 30)).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(long))
    worker.add_job("AgainJob", lambda ctx: ctx.client.dispatch("AgainJob", 1).id)

    assert run_job(worker, "AgainJob", isolated=True).dispatched == [("AgainJob", 1)]
