import subprocess
import sys

import pytest

from milvaion_worker import KafkaOptions
from tests.support.network import HOST
from tests.support.waiting import DEADLINE
from tests.support.workers import worker_environment

pytestmark = pytest.mark.parametrize("transport", ["memory"])

APP = """
import time, gevent.monkey
{patch}
from milvaion_worker import *
worker = Worker(WorkerOptions.from_env(isolation={isolation!r}))

@worker.job("FetchJob")
def fetch(ctx):
    return len(gevent.joinall([gevent.spawn(time.sleep, 0.001) for _ in range(2)]))

@worker.job("SlowJob", execution_timeout=0.5)
def slow(ctx):
    try:
        time.sleep(600)
    except JobAborted:
        ctx.log("cleaned up")
"""


@pytest.fixture
def try_job(tmp_path, transport):
    """Not `start_worker`, whose link to the test's scheduler is made before the app patches."""

    def run(patch, isolation, job="FetchJob"):
        app = tmp_path / "app.py"
        app.write_text(APP.format(patch=patch, isolation=isolation))
        command = [sys.executable, "-m", "milvaion_worker", "try", app, job]
        return subprocess.run(
            command, env=worker_environment(), capture_output=True, text=True, timeout=DEADLINE
        )

    return run


@pytest.mark.parametrize(
    ("arguments", "isolation", "cause"),
    [
        ({}, "fork", "gevent has patched the socket module"),
        ({"thread": False}, "thread", "part of the standard library, but not threading"),
    ],
)
def test_patches_with_which_no_job_could_run_are_refused(start_worker, arguments, isolation, cause):
    def app(worker):
        from gevent import monkey

        monkey.patch_all(**arguments)
        worker.add_job("FetchJob", lambda ctx: None)

    worker = start_worker(app, wait=False)

    assert worker.wait_for_exit() == 1
    assert cause in worker.output
    assert 'isolation="spawn"' in worker.output


def test_greenlets_are_refused_on_kafka_whatever_the_isolation(start_worker, port):
    def app(worker):
        from gevent import monkey

        monkey.patch_all()
        worker.add_job("FetchJob", lambda ctx: None)

    kafka = KafkaOptions(brokers=[f"{HOST}:{port}"])
    worker = start_worker(app, wait=False, isolation="thread", transport="kafka", kafka=kafka)

    assert worker.wait_for_exit() == 1
    assert "the Kafka clients need real ones" in worker.output


def test_try_refuses_too(try_job):
    done = try_job("gevent.monkey.patch_all()", "fork")

    assert done.returncode == 2
    assert done.stderr.startswith("Error: gevent has patched")


@pytest.mark.parametrize(
    ("patch", "isolation"),
    [
        ("gevent.monkey.patch_all()", "spawn"),
        ("gevent.monkey.patch_all()", "thread"),
        ("gevent.monkey.patch_time()", "fork"),
    ],
)
def test_what_works_is_neither_refused_nor_warned_of(try_job, patch, isolation):
    done = try_job(patch, isolation)

    assert (done.returncode, done.stdout.split()[-1]) == (0, "2")
    assert done.stderr == ""


def test_a_spawned_job_can_be_stopped_in_a_patched_sleep(try_job):
    done = try_job("gevent.monkey.patch_all()", "spawn", "SlowJob")

    assert "cleaned up" in done.stdout
    assert "TimedOut" in done.stdout
