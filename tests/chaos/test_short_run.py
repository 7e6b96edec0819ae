import subprocess
import sys

import pytest

from tests.support.workers import PROJECT


@pytest.mark.slow
@pytest.mark.real_kafka
@pytest.mark.parametrize("transport", ["rabbitmq", "kafka"])
def test_a_fleet_keeps_its_promises_through_a_short_chaos_run(transport):
    command = [sys.executable, "-m", "tests.chaos", "--broker", transport, "--jobs", "600"]

    chaos = subprocess.run(command, cwd=PROJECT, capture_output=True, text=True)

    assert chaos.returncode == 0, chaos.stdout + chaos.stderr
    assert "600 jobs" in chaos.stdout
