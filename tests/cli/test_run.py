import dataclasses
import json
import socket

import click
import pytest

from milvaion_worker import WorkerOptions
from milvaion_worker.cli.arguments import option_flags
from milvaion_worker.options import kinds
from milvaion_worker.options.fields import option


@pytest.fixture
def no_broker():
    """The variables of a broker that refuses connections."""
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        yield {
            "MILVAION_RABBITMQ_URL": f"amqp://me:hunter2@127.0.0.1:{unheard.getsockname()[1]}/",
            "MILVAION_REDIS_URL": "false",
        }


def test_it_serves_lean_jobs_with_flags_that_beat_the_app(cli, scheduler, start_script):
    app = cli.write(
        """
        import sys
        from milvaion_worker import Worker, WorkerOptions
        worker = Worker(WorkerOptions.from_env(max_parallel_jobs=7))
        HEAVY = {"asyncio", "aiormq", "httpx", "redis"}
        worker.add_job("HeavyJob", lambda ctx: sorted(HEAVY & sys.modules.keys()))
        """,
        header="",
    )
    worker = start_script("-m", "milvaion_worker", "run", app, "--max-parallel-jobs", "3")

    finished = scheduler.dispatch("HeavyJob").wait_until_finished()

    assert json.loads(finished.result) == []
    assert "with 3 slots" in worker.output
    worker.stop()
    assert worker.exit_code == 0


@pytest.mark.parametrize(
    ("flags", "code", "message"),
    [
        (["--worker-id", "w", "--startup-timeout", "0.1"], 1, "Could not connect within 0.1 s"),
        ([], 1, "The worker has no id"),
        (["--kill-grace", "soon"], 2, "--kill-grace cannot be 'soon'. It must be a number"),
    ],
)
def test_a_worker_that_cannot_start_says_why(cli, no_broker, flags, code, message):
    cli.write("worker.add_job('PingJob', lambda ctx: None)")

    done = cli("run", "app.py", *flags, env=no_broker)

    assert done.returncode == code
    assert done.stderr.splitlines()[-1].startswith(f"Error: {message}")
    assert "Traceback" not in done.stderr
    assert "hunter2" not in done.stderr


@pytest.mark.parametrize(
    ("source", "message"),
    [("worker.add_job('PingJob', lambda ctx: None)", "Could not connect"), ("1 / 0", "Zero")],
)
def test_the_error_that_ends_it_is_json_if_the_log_is(cli, no_broker, source, message):
    cli.write(source)
    env = no_broker | {"MILVAION_LOG_FORMAT": "json", "MILVAION_WORKER_ID": "w"}

    done = cli("run", "app.py", "--startup-timeout", "0.1", env=env)

    *_, last = map(json.loads, done.stderr.splitlines())
    assert (done.returncode, last["level"]) == (1, "error")
    assert message in last["message"]


def test_a_crash_in_a_warm_up_shows_its_own_frame(cli, no_broker):
    cli.write("@worker.warm_up\ndef load(): raise RuntimeError('no model')")

    done = cli("run", "app.py", "--worker-id", "w", env=no_broker)

    assert done.returncode == 1
    assert (done.stderr.count("File "), done.stderr.count("line 4, in load")) == (1, 1)


def test_a_new_option_gets_a_flag_unless_it_is_a_secret(monkeypatch):
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Later(WorkerOptions):
        be_nice: bool = option(kinds.FLAG, default=True)
        token: str = option(kinds.SECRET, default="x")

    monkeypatch.setattr(option_flags, "WorkerOptions", Later)
    command = click.Command("run", params=option_flags.option_flags())

    calls = [command.make_context("run", c).params for c in ([], ["--be-nice"], ["--no-be-nice"])]

    assert [flags["be_nice"] for flags in calls] == [None, True, False]
    assert not calls[0].keys() & {"token", "rabbitmq_url", "redis_url", "logger"}


def test_sigterm_is_handled_while_the_app_loads_as_pid_1_needs(cli, no_broker):
    cli.write("import signal\nsignal.raise_signal(signal.SIGTERM)\nprint('loaded')")

    done = cli("run", "app.py", "--worker-id", "w", env=no_broker)

    assert (done.returncode, done.stdout) == (0, "")
