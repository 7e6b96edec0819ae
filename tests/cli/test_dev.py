import json
import signal
import subprocess

import pytest

from tests.support.waiting import DEADLINE


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_dev_fires_the_schedules_and_stops_on_ctrl_c(cli, flags):
    cli.write("""
        worker.add_job("TickJob", lambda ctx: ctx.log(f"tick {ctx.data}"))
        worker.schedule("TickJob", every="1s", data=7)
    """)
    command = [cli.program, "dev", "app.py", *flags]
    with subprocess.Popen(
        command, cwd=cli.directory, env=cli.env, stdout=subprocess.PIPE, text=True
    ) as dev:
        try:
            line = next(line for line in dev.stdout if "tick 7" in line)
        finally:
            dev.send_signal(signal.SIGINT)
        rest = dev.stdout.read()

    assert dev.wait(DEADLINE) == 0
    assert "Completed" in rest
    assert not flags or json.loads(line)["event"] == "JobLogged"
