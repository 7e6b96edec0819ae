"""Runs each piece of code in the column "Here" against the app that the page shows."""

import contextlib
import re
import runpy
import signal
import sys

import pytest

import milvaion_worker
from milvaion_worker import Client, JobContext, Status, events, testing
from tests.docs import run_page
from tests.docs.shell import Shell
from tests.support import amqp
from tests.support.dev_server import DevServer
from tests.support.network import free_port
from tests.support.waiting import DEADLINE
from tests.support.workers import PROJECT, READY

PAGE = PROJECT / "docs/celery-and-rq.md"
[APP] = run_page.blocks_of(PAGE)
ROWS = re.findall(r"^\| (.+?) \|.*\| (.+) \|$", PAGE.read_text(encoding="utf-8"), re.MULTILINE)
KINDS = {
    "worker command": r"milvaion-worker (run|inspect) |\./manage\.py ",
    "client command": r"milvaion-worker ",
    "django": r"dispatch_on_commit\(",
    "decorator": r"@",
    "job option": r"\w+=",
    "in a job": r"ctx\.|raise ",
    "declaration": r"(\w+ = )?(worker|flow)\.",
    "call": r"",
}
"""A piece of code is of the first kind whose pattern it starts with."""
MANAGE = """\
import sys

from django.conf import settings
from django.core.management import execute_from_command_line

settings.configure(
    INSTALLED_APPS=["milvaion_worker.contrib.django"],
    MILVAION={"worker": "app.worker"},
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}},
)
execute_from_command_line(sys.argv)
"""
RAISED = {"PermanentJobError": Status.FAILED, "Defer": Status.RUNNING}


def code_in(cell, *kinds):
    return [
        code
        for code in re.findall("`(.+?)`", cell)
        if next(kind for kind, start in KINDS.items() if re.match(start, code)) in kinds
    ]


def all_code(kind):
    found = [code for _, cell in ROWS for code in code_in(cell, kind)]
    assert found, f"The page has no {kind}."
    return found


@pytest.fixture
def directory(sandbox):
    directory = sandbox.new_directory("app")
    (directory / "app.py").write_text(APP)
    (directory / "manage.py").write_text(f"#!{sys.executable}\n{MANAGE}")
    (directory / "manage.py").chmod(0o755)
    return directory


@pytest.fixture
def shell(sandbox, waiter, directory):
    with contextlib.closing(Shell(sandbox, waiter, directory, {})) as shell:
        yield shell


@pytest.fixture
def names(directory):
    """The app's own names, the SDK's, and the values that the table takes for granted."""
    names = vars(events) | vars(testing) | vars(milvaion_worker)
    names |= runpy.run_path(str(directory / "app.py"))
    email = names["Email"]("ada@example.com")
    return names | {"email": email, "emails": [email, email]}


def handler_for(names):
    email_type = names["Email"]

    async def handler(ctx: JobContext, email: email_type) -> str:
        return email.to

    return handler


def decorate(code, names):
    def hook(ctx):
        yield

    functions = {"@worker.job": handler_for(names), "@worker.on": lambda event: None}
    eval(code.removeprefix("@"), names)(functions.get(code.partition("(")[0], hook))


def add_job_with(option, name, names):
    eval(f"worker.job({name!r}, {option})", names)(handler_for(names))


def add_job_that_runs(code, name, names):
    names["worker"].add_job(name, lambda ctx: exec(code, names | {"ctx": ctx}))


PYTHON = ("decorator", "job option", "in a job", "declaration", "call")


@pytest.mark.parametrize(
    "cell", [pytest.param(cell, id=idea) for idea, cell in ROWS if code_in(cell, *PYTHON)]
)
def test_the_python_of_a_row_runs(cell, names):
    worker, email, jobs = names["worker"], names["email"], {}
    for code in code_in(cell, "decorator"):
        decorate(code, names)
    for code in code_in(cell, "declaration"):
        exec(code, names)
    for number, code in enumerate(code_in(cell, "job option")):
        add_job_with(code, f"Option{number}Job", names)
        jobs[f"Option{number}Job"] = email
    for number, code in enumerate(code_in(cell, "in a job")):
        add_job_that_runs(code, name := f"Code{number}Job", names)
        if raised := re.match(r"raise (\w+)", code):
            attempt = testing.run_job(worker, name)
            # A mistake in the code would also fail the job, but with a retry.
            is_final = attempt.status is Status.FAILED
            assert (attempt.status, attempt.dead_lettered) == (RAISED[raised[1]], is_final)
        else:
            jobs[name] = None

    # In threads, so that the jobs see `names` as it is by then.
    with testing.LocalScheduler(worker, isolated=False, skip_waits=True) as client:
        run = client.dispatch(names["send_email"], email)
        names |= {"client": client, "run": run, "run_ids": [run.id]}
        for name, data in jobs.items():
            outcome = client.dispatch(name, data).wait(DEADLINE)
            assert outcome.status is Status.COMPLETED, outcome.error
        for code in code_in(cell, "call"):
            exec(code, names)


def test_the_example_sends_its_mail(names):
    with testing.LocalScheduler(names["worker"], isolated=False) as client:
        run = client.get_run(names["sign_up"](client, "ada@example.com"))

        assert run.wait(DEADLINE).result == "Sent to ada@example.com"


def test_the_commands_and_the_django_call_reach_a_server(sandbox, waiter, directory, shell):
    with (
        contextlib.closing(DevServer(sandbox, waiter, directory)) as server,
        Client(api_url=server.url, worker_id="shop") as client,
    ):
        shell.env |= {"MILVAION_API_URL": server.url, "MILVAION_WORKER_ID": "shop"}
        client.dispatch("SendEmailJob", "not an email")
        [dead] = waiter.until(client.dead_jobs, "a dead job")
        delayed = client.dispatch("SendEmailJob", {"to": "ada@example.com"}, delay=3600)

        for command in all_code("client command"):
            shell.run(command.replace("ID", dead.id if " dead " in command else delayed.id))
        for call in all_code("django"):
            imports = "from app import *; from milvaion_worker.contrib.django import *"
            shell.run(f"./manage.py shell -c '{imports}; email = Email(\"bob\"); {call}'")

        assert delayed.status() is Status.CANCELLED
        assert client.get_dead_job(dead.id).resolved
        waiter.until(lambda: client.stats().completed == 1, "the job from Django to complete")


def test_the_commands_for_a_worker_work_on_a_real_broker(scheduler, waiter, shell):
    port = free_port()
    shell.substitutes["8080"] = port
    shell.env |= scheduler.worker_variables() | {"MILVAION_HEALTH_PORT": str(port)}
    scheduler.broker.delay_queues = amqp.delay_queues("shop")  # So that they are removed.
    commands = all_code("worker command")
    inspections = [command for command in commands if " inspect " in command]

    for command in [command for command in commands if command not in inspections]:
        worker = shell.start(f"exec {command}")
        waiter.until(lambda w=worker: READY in w.output or w.exit_code is not None, command)
        assert READY in worker.output, worker.output
        while inspections:
            assert "0 running" in shell.run(inspections.pop())
        worker.send_signal(signal.SIGTERM)
        shell.wait_for_exit(worker)
