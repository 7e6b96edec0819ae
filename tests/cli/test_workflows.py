"""`workflows`, `trigger`, and `try` and `dev` with a workflow."""

import contextlib
import json
import re

import pytest

from milvaion_worker import Client, Status
from tests.support.dev_server import DevServer
from tests.support.rest import LATE
from tests.support.waiting import DEADLINE

APP = """
from dataclasses import dataclass

@dataclass
class Amount:
    cents: int

@worker.job("EchoJob")
def echo(ctx, amount: Amount) -> Amount:
    if amount.cents < 0:
        raise PermanentJobError("It is negative")
    return amount

print("loading")
invoice = worker.workflow("invoice", input=Amount, timeout="30m")
price = invoice.step(echo, invoice.input, name="price")
review = invoice.step(echo, price, name="review", when=price["cents"] > 100)
approve = invoice.step(echo, review, name="approve")
invoice.step(echo, price, name="send", after=[approve])
"""


@pytest.fixture
def cli(cli):
    cli.write(APP)
    return cli


@pytest.fixture
def remote_cli(cli, api):
    api.store.workers["shop"] = ["EchoJob"]
    options = api.options | {"worker_id": "shop"}
    cli.env |= {f"MILVAION_{name.upper()}": value for name, value in options.items()}
    return cli


@pytest.fixture
def start_dev(cli, sandbox, waiter):
    def start(*flags):
        dev = exits.enter_context(
            contextlib.closing(DevServer(sandbox, waiter, cli.directory, *flags))
        )
        dev.wait_for_output("is ready for: EchoJob, invoice")
        cli.env |= {"MILVAION_API_URL": dev.url, "MILVAION_WORKER_ID": "shop"}
        return dev

    with contextlib.ExitStack() as exits:
        yield start


def events(output):
    return re.findall(r"^ *[\d.]+s  (\S+) +(\w+)", output, re.MULTILINE)


def test_try_shows_each_step_as_it_goes(cli):
    done = cli("try", "app.py", "Invoice", '{"cents": 5}')

    assert done.returncode == 0
    assert events(done.stdout) == [
        ("price", "Running"),
        ("price", "Completed"),
        ("review", "Skipped"),
        ("approve", "Skipped"),
        ("send", "Running"),
        ("send", "Completed"),
        ("price", "result"),
        ("send", "result"),
        ("invoice", "Completed"),
    ]
    assert "It reads review, which was skipped." in done.stdout


def test_try_reports_a_failed_run_as_json(cli):
    done = cli("try", "app.py", "invoice", '{"cents": -1}', "--json")

    facts = json.loads(done.stdout)
    assert done.returncode == 1
    assert (facts["workflow"], facts["status"], facts["failed_step"]) == (
        "invoice",
        "Failed",
        "price",
    )
    assert "It is negative" in facts["error"]
    assert [step["attempts"] for step in facts["steps"].values()] == [1, 0, 0, 0]


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        (["invoice", '{"cents": "5"}'], "The input does not fit invoice"),
        (["invoce"], "no job or workflow 'invoce'. Did you mean 'invoice'?"),
        (["EchoJob", "--workflow"], "no workflow 'EchoJob'"),
    ],
)
def test_try_refuses_a_wrong_call(cli, arguments, problem):
    done = cli("try", "app.py", *arguments)

    assert (done.returncode, problem in done.stderr) == (2, True), done.stderr


def test_try_ends_a_workflow_whose_step_defers_for_ever(cli):
    cli.write(APP.replace("    return amount", "    raise Defer(60)"))

    done = cli("try", "app.py", "invoice", '{"cents": 5}')

    assert (done.returncode, events(done.stdout)[-1]) == (1, ("invoice", "Cancelled"))


def test_workflows_lists_the_steps_without_a_server(cli):
    assert cli("workflows", "app.py").stdout.splitlines()[1:] == [
        "invoice  timeout 1800 s",
        "  price    runs EchoJob",
        "  review   runs EchoJob; reads price; when price['cents'] > 100",
        "  approve  runs EchoJob; reads review",
        "  send     runs EchoJob; reads price; after approve",
    ]
    assert (
        "MILVAION_API_URL"
        in cli("workflows", "app.py", "--sync", env={"MILVAION_WORKER_ID": "a"}).stderr
    )


def test_workflows_says_so_if_the_app_ignores_the_variable(cli):
    cli.write(
        APP, header="from milvaion_worker import *\nworker = Worker(WorkerOptions(worker_id='a'))\n"
    )

    done = cli("workflows", "app.py", env={"MILVAION_API_URL": "http://127.0.0.1:1"})

    assert "Give its worker WorkerOptions.from_env()" in done.stderr


def test_a_diagram_holds_nothing_else_and_keeps_names_as_text(cli):
    cli.write(APP.replace('name="send"', """name='"<b>`%%'"""))

    assert cli("workflows", "app.py", "--mermaid").stdout.splitlines() == [
        "flowchart TD",
        "    %% invoice",
        '    s1["price"]',
        '    s2["review"]',
        """    s2_when{"price['cents'] #62; 100"} -- yes --> s2""",
        "    s1 --> s2_when",
        '    s3["approve"]',
        "    s2 --> s3",
        '    s4["#34;#60;b#62;#96;#37;#37;"]',
        "    s1 --> s4",
        "    s3 -.-> s4",
    ]


@pytest.mark.parametrize("version", [LATE])
def test_workflows_changes_only_what_its_flags_ask_for(remote_cli, api):
    def changes(*flags):
        facts = json.loads(remote_cli("workflows", "app.py", "--json", *flags).stdout)
        return [(change["action"], change["done"]) for change in facts["changes"]]

    assert (changes(), len(api.store.workflows)) == ([("create", False)], 0)
    assert changes("--sync") == [("create", True)]
    run = api.store.workflow_runs[remote_cli("trigger", "invoice", '{"cents": 5}').stdout.strip()]
    remote_cli.write(APP.replace("> 100", "> 200"))
    assert changes("--sync") == [("create", True), ("delete", False)]
    assert (
        "A run is open, so it could not delete"
        in remote_cli("workflows", "app.py", "--prune").stdout
    )
    assert remote_cli("cancel", run.row["id"]).returncode == 0
    assert (changes("--prune"), len(api.store.workflows)) == ([("delete", True)], 1)


def test_trigger_waits_for_a_run_on_dev(cli, start_dev):
    start_dev()

    good = cli("trigger", "invoice", '{"cents": 500}', "--wait")
    bad = cli("trigger", "invoice", "-", "--wait", "--json", input='{"cents": -1}')
    wrong = cli("trigger", "invoice", '{"cent": 1}')

    assert (good.returncode, bad.returncode, wrong.returncode) == (0, 1, 2)
    completed = [name for name, status in events(good.stderr) if status == "Completed"]
    assert completed == ["price", "review", "approve", "send"]
    assert re.search(r'send result +\{"cents": 500}', good.stdout)
    assert json.loads(bad.stdout)["failed_step"] == "price"
    assert "Did you mean 'cents'?" in wrong.stderr


def test_a_run_keeps_its_graph_through_a_reload(cli, start_dev):
    waiting = (
        "    if amount.cents == 5 and not RELOADED:\n        raise Defer(0.05)\n    return amount"
    )
    app = APP.replace("    return amount", waiting)
    cli.write(f"RELOADED = False{app}")
    dev = start_dev("--reload")

    with Client(dev.url, worker_id="shop") as client:
        before = client.trigger("invoice", {"cents": 5})
        cli.write(f"RELOADED = True{app}".replace("> 100", "> 1"))
        dev.wait_for_output("is ready for", count=2)
        after = client.trigger("invoice", {"cents": 5})

        reviews = [run.wait(DEADLINE).steps["review"].status for run in (before, after)]

    assert reviews == [Status.SKIPPED, Status.COMPLETED]
