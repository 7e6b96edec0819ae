import json
import re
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


def test_dev_forgets_the_oldest_ended_runs_and_shows_a_skipped_one(cli):
    cli.write("""
        import gc, os, signal
        from milvaion_worker import events
        from milvaion_worker.cli.commands import dev

        def fail(ctx):
            ctx.client.dispatch(JobRef("MailJob", worker_id="mailer"), delay=60)
            raise ValueError

        dev._RETENTION = dev._RETENTION._replace(runs=2)
        worker.add_job("TickJob", fail, max_retries=0)
        for number in range(3):
            worker.schedule("TickJob", every="1s", name=str(number))
        ended = []

        @worker.on(events.JobFinished)
        def take_stock(_event):
            ended.append(None)
            if len(ended) == 9:
                gc.collect()
                kinds = [type(held).__name__ for held in gc.get_objects()]
                with open("held", "w") as held:
                    print(*map(kinds.count, ["Occurrence", "FailedRecord"]), file=held)
                os.kill(os.getpid(), signal.SIGINT)
    """)

    done = cli("dev", "app.py")

    runs, dead_jobs = map(int, (cli.directory / "held").read_text().split())
    assert 0 < runs <= 6  # Two that have ended, one for each schedule, and one being dispatched.
    assert dead_jobs <= 5
    assert (done.returncode, done.stderr) == (0, "")
    assert re.search(r"MailJob +Skipped +MailJob is for the worker 'mailer'", done.stdout)


def test_events_that_nobody_reads_are_dropped_and_counted(cli):
    cli.write("""
        import os, signal, threading
        from milvaion_worker import events
        from milvaion_worker.cli.output import live_view
        from milvaion_worker.cli.local import live_session

        worker.add_job("TickJob", lambda ctx: [ctx.log(f"tick {n}") for n in range(100)])
        worker.schedule("TickJob", every="1s")
        live_session._MOST_UNSHOWN = 10
        ended, show = threading.Event(), live_view.LiveView.show
        live_view.LiveView.show = lambda *arguments: ended.wait() and show(*arguments)

        @worker.on(events.JobFinished)
        def stop(_event):
            if not ended.is_set():
                ended.set()
                os.kill(os.getpid(), signal.SIGINT)
    """)

    done = cli("dev", "app.py")

    assert "tick 5\n" in done.stdout
    assert int(re.findall(r"(\d+) event\(s\) were not shown", done.stderr)[0]) >= 90
