import math
import os
import signal
from unittest import mock

import pytest

from milvaion_worker.cli.reload import Reloader
from tests.support.workers import READY


def test_a_change_restarts_the_worker_also_after_a_broken_edit(cli, scheduler, start_script, gate):
    app = cli.write(
        f"""
        import fcntl
        from answers import ANSWER

        @worker.job("AskJob")
        def ask(ctx):
            if ctx.data:
                fcntl.flock(open({str(cli.directory / "gate")!r}), fcntl.LOCK_SH)
            return ANSWER
        """
    )
    answers = cli.write("ANSWER = 'old'", "answers.py", header="")
    reloader = start_script("-m", "milvaion_worker", "run", "--reload", app, "--kill-grace", "1")
    assert scheduler.dispatch("AskJob").wait_until_finished().result == "old"

    answers.write_text("ANSWER = ")
    reloader.wait_for_output("Waiting for a change")
    answers.write_text("ANSWER = 'newer'")
    reloader.wait_for_output(READY, count=2)

    running = scheduler.dispatch("AskJob", {"wait": True})
    running.wait_until_running()
    os.killpg(reloader.pid, signal.SIGINT)  # As Ctrl+C does.
    reloader.wait_for_output("1 running job(s) get up to 30 s")
    gate.open()

    assert reloader.wait_for_exit() == 0
    assert running.result == "newer"
    assert "SyntaxError" in reloader.output
    assert reloader.family() == []


def test_a_worker_that_stops_by_itself_ends_the_command(cli, start_script):
    app = cli.write("worker.add_job('PingJob', lambda ctx: None)")

    reloader = start_script("-m", "milvaion_worker", "run", app, "--reload", "--stop-when-empty")

    assert reloader.wait_for_exit() == 0


@pytest.mark.parametrize(("patience", "signals"), [(3, 1), (math.inf, 2)])
def test_a_second_change_cuts_short_only_a_drain_with_no_deadline(patience, signals):
    reloader, worker = Reloader([], patience=patience), mock.Mock()
    reloader._worker, reloader._is_outdated = worker, False

    for _ in range(2):
        reloader._restart(["app.py"])

    assert worker.terminate.call_count == signals
