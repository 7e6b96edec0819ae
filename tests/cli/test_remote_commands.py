"""The commands that talk to Milvaion."""

import json
import uuid
from datetime import timedelta

import pytest

from milvaion_worker import Client, Status
from tests.support.rest import LATE, MAY, job_endpoints
from tests.support.rest.store import COMPLETED, FAILED, RUNNING
from tests.support.rest.values import as_jsonb

APP = """
worker.add_job("MailJob", lambda ctx: None)
worker.schedule("MailJob", cron="30 6 1 * *")
"""
APP_WITH_A_ZONE = APP.replace('* *")', '* *", timezone="Europe/Berlin")')


@pytest.fixture(params=[LATE, pytest.param(MAY, marks=pytest.mark.slow)])
def version(request):
    return request.param


@pytest.fixture
def cli(cli, api):
    options = api.options | {"worker_id": "shop"}
    cli.env |= {f"MILVAION_{name.upper()}": value for name, value in options.items()}
    return cli


@pytest.fixture
def client(api):
    with Client(**api.options, worker_id="shop") as client:
        yield client


def test_dispatch_prints_the_id_of_a_run_and_stats_count_it(cli, api):
    now = cli("dispatch", "MailJob", '{"to": "ada"}')
    later = cli("dispatch", "MailJob", "--delay", "20m", "--json")

    assert api.store.occurrences[now.stdout.strip()]["jobData"] == '{"to": "ada"}'
    assert "/delayed/" in api.store.jobs[json.loads(later.stdout)["id"]]["displayName"]
    assert json.loads(cli("stats", "--json").stdout)["queued"] == 1
    assert "queued     1\n" in cli("stats").stdout


@pytest.mark.parametrize(
    ("status", "name", "code"), [(COMPLETED, "Completed", 0), (FAILED, "Failed", 1)]
)
def test_dispatch_can_wait_for_the_outcome(cli, api, status, name, code):
    api.store.publish = lambda row: api.store.end(row["id"], status)

    done = cli("dispatch", "MailJob", "--wait", "--json")

    assert (done.returncode, json.loads(done.stdout)["status"]) == (code, name)


@pytest.mark.parametrize(
    ("arguments", "env", "code", "text"),
    [
        (["dispatch", "MaleJob"], {}, 2, "Did you mean 'MailJob'"),
        (["dispatch", "MailJob", "--delay", "soon"], {}, 2, "as in 20m"),
        (["dispatch", "MailJob", "--timeout", "0"], {}, 1, "still QUEUED"),
        (["stats"], {"MILVAION_API_URL": ""}, 2, "Set MILVAION_API_URL"),
        (["stats"], {"MILVAION_API_KEY": "wrong"}, 1, "did not accept the credentials"),
        (["stats"], {"SSL_CERT_FILE": "missing.pem"}, 2, "Check SSL_CERT_FILE"),
        (["dead", "show", "41"], {}, 1, "There is no dead job"),
    ],
)
def test_a_failure_is_explained_without_a_traceback(cli, arguments, env, code, text):
    done = cli(*arguments, env=env)

    assert (done.returncode, done.stdout) == (code, "")
    assert text in done.stderr
    assert "Traceback" not in done.stderr


def test_dead_jobs_are_listed_shown_retried_and_resolved(cli, api, client):
    run = client.dispatch("MailJob", {"to": "ada"})
    first, second = (api.store.bury(run.id, exception="\x1b[2JNo\nbox")["id"] for _ in range(2))

    assert cli("dead", "list").stdout.endswith("MailJob  \\x1b[2JNo\n")
    assert [d["id"] for d in json.loads(cli("dead", "list", "--json").stdout)] == [second, first]
    assert '{"to": "ada"}' in cli("dead", "show", first).stdout
    assert cli("dead", "retry", first).stdout.strip() in api.store.occurrences
    resolved = cli("dead", "resolve", second.upper(), "--note", "Known", "--json")
    assert json.loads(resolved.stdout) == {"id": second, "resolved": True}
    assert api.store.failed[second]["resolutionNote"] == "Known"
    assert client.dead_jobs() == []


def test_numbers_keep_their_digits_through_dispatch_and_a_dead_jobs_retry(cli, api):
    data = '{"sums": [99999999999999.99,\n19.90], "to": "zoë"}'
    sent = data[:-1] + ', "__milvaion__": {"maxAttempts": 2}}'

    run_id = cli("dispatch", "MailJob", "-", "--max-attempts", "2", input=data).stdout.strip()
    dead_id = api.store.bury(run_id)["id"]

    shown = '"data": {"to": "zo\\u00eb", "sums": [99999999999999.99, 19.90]}'
    assert shown in cli("dead", "list", "--json").stdout
    assert "99999999999999.99" in cli("dead", "show", dead_id).stdout
    again = cli("dead", "retry", dead_id).stdout.strip()
    assert api.store.occurrences[run_id]["jobData"] == sent
    assert api.store.occurrences[again]["jobData"] == as_jsonb(sent)


@pytest.mark.parametrize("version", [LATE])
def test_schedules_shows_next_runs_and_changes_nothing_unless_asked(cli, api):
    cli.write(APP_WITH_A_ZONE)

    offline = cli("schedules", "app.py", env={"MILVAION_API_URL": "", "MILVAION_WORKER_ID": ""})
    assert offline.stdout.count("-01 06:30:00 CE") == 3
    assert "--sync would create shop/schedule/MailJob" in cli("schedules", "app.py").stdout
    assert api.store.jobs == {}

    report = json.loads(cli("schedules", "app.py", "--sync", "--json").stdout)

    assert [change["done"] for change in report["changes"]] == [True, True]
    assert len(report["schedules"][0]["next_runs"]) == 3
    assert "in line with the app" in cli("schedules", "app.py").stdout


@pytest.mark.parametrize("version", [MAY])
def test_schedules_says_that_a_zone_cannot_be_synced(cli, client):
    cli.write(APP_WITH_A_ZONE)
    client.dispatch("MailJob")

    plan, report = cli("schedules", "app.py"), cli("schedules", "app.py", "--json")

    assert "knows no time zones, so shop/schedule/MailJob" in plan.stderr
    assert "in line with the app" not in plan.stdout
    assert json.loads(report.stdout)["cannot_sync"] == ["shop/schedule/MailJob"]


def test_a_key_that_cannot_read_dead_jobs_can_sync_but_not_prune(cli, api):
    cli.write(APP)
    api.accounts.denied = {"FailedOccurrenceManagement.List"}

    synced, pruned = (cli("schedules", "app.py", flag) for flag in ("--sync", "--prune"))

    assert (synced.returncode, pruned.returncode) == (0, 1)
    assert "Cannot tell what --prune would delete" in synced.stderr


def test_pruning_removes_only_what_is_ours_and_has_served_its_purpose(cli, api, client):
    store = api.store
    cli.write(APP + 'worker.schedule("MailJob", every="1h", name="old")')
    cli("schedules", "app.py", "--sync")
    (undeclared,) = store.named(":old")
    for change in ({"tags": "made-by-hand"}, {"displayName": "shop-eu/schedule/MailJob"}):
        job_endpoints.create(store, undeclared | {"selectedJobName": "MailJob"} | change)
    ended, recent, dead, running = (client.dispatch("MailJob", delay=60).id for _ in range(4))
    client.dispatch("MailJob", delay=timedelta(days=1))
    runs = {job_id: store.fire(job_id)["id"] for job_id in (ended, recent, dead, running)}
    store.end(runs[ended], COMPLETED)["endTime"] = "2020-01-01T00:00:00Z"
    store.end(runs[recent], COMPLETED)
    store.end(runs[dead], FAILED)["endTime"] = "2020-01-01T00:00:00Z"
    store.bury(runs[dead], workerId=None)
    store.drops_filters = True
    before = set(store.jobs)
    cli.write(APP)

    assert cli("schedules", "app.py", "--sync").stdout.count("--prune would delete") == 2
    assert set(store.jobs) == before
    assert cli("schedules", "app.py", "--prune").returncode == 0
    assert before - set(store.jobs) == {undeclared["id"], ended}


def test_runs_lists_the_latest_first_and_filters_them(cli, api, client):
    failed, report, queued = map(client.dispatch, ["MailJob", "ReportJob", "MailJob"])
    api.store.end(failed.id, FAILED)

    def listed(*arguments):
        runs = json.loads(cli("runs", *arguments, "--json").stdout)
        return [(run["id"], run["job"], run["status"]) for run in runs]

    assert listed("MailJob") == [(queued.id, "MailJob", "Queued"), (failed.id, "MailJob", "Failed")]
    assert listed("--status", "failed") == [(failed.id, "MailJob", "Failed")]
    assert listed("--status", "timed_out") == []
    none = cli("runs", "MailJob", "--status", "canceled").stderr
    assert none == "There are no Cancelled runs of the job 'MailJob' on the worker 'shop'.\n"
    table = cli("runs", "--limit", "2")
    headings, *rows = (line.split()[:3] for line in table.stdout.splitlines())
    assert headings == ["ID", "JOB", "STATUS"]
    assert rows == [[queued.id, "MailJob", "Queued"], [report.id, "ReportJob", "Queued"]]
    assert "Raise --limit" in table.stderr


def test_cancel_stops_a_run_unless_it_is_queued_or_has_ended(cli, api, client):
    running, queued, ended = map(client.dispatch, ["MailJob"] * 3)
    delayed = client.dispatch("MailJob", delay=3600)
    api.store.occurrences[running.id]["status"] = RUNNING
    api.store.end(ended.id, COMPLETED)

    cancelled = cli("cancel", f" {running.id.upper()}\r")
    as_json = json.loads(cli("cancel", delayed.id, "--json").stdout)
    too_early, too_late = cli("cancel", queued.id), cli("cancel", ended.id)

    assert (cancelled.returncode, cancelled.stdout) == (0, f"Cancelled {running.id}.\n")
    assert running.status() is Status.CANCELLED
    assert as_json == {"id": delayed.id, "cancelled": True, "status": "Cancelled"}
    assert (too_early.returncode, "cancels only running jobs" in too_early.stderr) == (1, True)
    assert (too_late.returncode, "already ended as Completed" in too_late.stderr) == (1, True)


def test_runs_and_cancel_name_what_is_wrong(cli):
    for arguments, code, text in [
        (["runs", "--status", "done"], 2, "It must be one of Queued, Running"),
        (["runs", "--limit", "0"], 2, "limit"),
        (["cancel", "17"], 1, "an id is a UUID"),
        (["cancel", str(uuid.UUID(int=7))], 1, str(uuid.UUID(int=7))),
    ]:
        done = cli(*arguments)
        assert (done.returncode, text in done.stderr) == (code, True), done.stderr
