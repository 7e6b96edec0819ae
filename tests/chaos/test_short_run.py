import re
import subprocess
import sys

import pytest

from tests.support.workers import PROJECT

pytestmark = pytest.mark.slow


def run_chaos(*arguments, module="tests.chaos"):
    command = [sys.executable, "-m", module, "--jobs", "600", *arguments]
    return subprocess.run(command, cwd=PROJECT, capture_output=True, text=True)


@pytest.mark.real_kafka
@pytest.mark.parametrize("transport", ["rabbitmq", "kafka"])
def test_a_fleet_keeps_its_promises_through_a_short_chaos_run(transport):
    chaos = run_chaos("--broker", transport)

    assert chaos.returncode == 0, chaos.stdout + chaos.stderr
    assert "600 jobs" in chaos.stdout


@pytest.mark.real_kafka
def test_a_fleet_keeps_its_promises_through_kills_of_the_leaders_of_clusters():
    """Not on RabbitMQ, of which only `make clusters` fetches a release that is fit for it."""
    chaos = run_chaos(
        "--on", "kafka", "cluster", "--only", "kill_the", module="tests.chaos.clusters"
    )

    assert chaos.returncode == 0, chaos.stdout + chaos.stderr
    assert "kill the redis master 1" in chaos.stdout


def test_workers_that_acknowledge_before_they_run_lose_jobs_and_fail_the_run():
    chaos = run_chaos("--broker", "rabbitmq", "--ack-early")

    assert chaos.returncode == 1
    assert re.search(r"jobs lost +\d+  FAILED", chaos.stdout), chaos.stdout + chaos.stderr
    # A patch that no longer fits the worker would fail every job instead.
    assert re.search(r"jobs with the wrong ending +0", chaos.stdout), chaos.stdout
