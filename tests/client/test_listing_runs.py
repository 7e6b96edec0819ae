"""`runs` finds a job's runs, although the server filters them by neither job name nor worker."""

from datetime import timedelta

import pytest

from milvaion_worker import AsyncClient, Client, InvalidRequestError, JobRef, Status
from milvaion_worker.client.rest import search
from tests.support.rest import LATE, MAY, job_endpoints
from tests.support.rest.store import COMPLETED, FAILED, UNKNOWN

LIST = "PATCH /jobs/occurrences"


@pytest.fixture
def define(api):
    """`define(name)` makes a definition as an operator does in the dashboard."""
    api.store.workers["billing"] = ["MailJob"]

    def define(job_name, worker_id="shop", **more):
        fields = {"displayName": "By hand", "cronExpression": "0 0 0 29 2 *", "jobData": "{}"}
        fields |= {"workerId": worker_id, "selectedJobName": job_name} | more
        return api.store.jobs[job_endpoints.create(api.store, fields)["data"]]

    return define


def start(api, job, count=1):
    """Newest first. Like any triggered runs, they have no worker id yet."""
    return [api.store.start(job, "{}", None)["id"] for _ in range(count)][::-1]


def ids(runs):
    return [run.id for run in runs]


@pytest.mark.parametrize(("version", "client_class"), [(MAY, Client), (LATE, AsyncClient)])
@pytest.mark.parametrize("drops_filters", [False, True])
def test_runs_of_every_origin_come_newest_first(api, client, connect, define, drops_filters):
    api.store.drops_filters = drops_filters
    dispatched = client.dispatch("MailJob").id
    delayed = client.dispatch("MailJob", delay=600).id
    api.store.end(api.store.fire(delayed)["id"], COMPLETED, result="12")
    schedule = define("MailJob", displayName="shop/schedule/MailJob", tags="managed-by:shop")
    scheduled = api.store.fire(schedule["id"])["id"]
    [by_hand] = start(api, define("MailJob"))
    [billings] = start(api, define("MailJob", "billing"))
    report = client.dispatch("ReportJob").id
    waiting = client.dispatch("MailJob", delay=600).id
    mails = [waiting, by_hand, scheduled, delayed, dispatched]

    assert ids(client.runs("mailjob")) == mails
    assert ids(client.runs("MailJob", limit=2)) == mails[:2]
    assert ids(client.runs("MailJob", Status.QUEUED)) == [waiting, by_hand, scheduled, dispatched]
    assert ids(client.runs("Mail")) == []
    assert ids(client.runs(JobRef("MailJob", worker_id="billing"))) == [billings]
    assert ids(client.runs()) == [waiting, report, *mails[1:]]
    assert ids(connect(worker_id=None).runs()) == [waiting, report, billings, *mails[1:]]
    [run] = client.runs(JobRef("MAILJOB", result=str), Status.COMPLETED)
    assert (run.id, run.job_name, run.wait(0).result) == (delayed, "MailJob", "12")


@pytest.mark.parametrize("version", [MAY])
def test_a_rare_job_is_found_behind_a_long_history(api, client, define):
    delayed = client.dispatch("ReportJob", delay=600).id
    api.store.fire(delayed)
    by_hand = start(api, define("ReportJob"), 250)
    mails = start(api, define("MailJob"), 6000)
    api.calls.clear()

    assert ids(client.runs("reportjob", limit=300)) == [*by_hand, delayed]
    assert len(api.calls) <= 7
    assert ids(client.runs("MailJob", limit=450)) == mails[:450]

    api.store.dropped_criteria = {"jobId"}
    api.calls.clear()
    assert client.runs("ReportJob", Status.RUNNING) == []
    assert ids(client.runs("ReportJob", Status.QUEUED)) == []
    assert api.count(LIST) <= 35


@pytest.mark.parametrize("version", [LATE])
def test_delayed_dispatches_do_not_hide_the_standing_definition(api, client, define, monkeypatch):
    monkeypatch.setattr(search, "_MOST_DEFINITIONS", 3)
    failed = api.store.end(client.dispatch("ReportJob").id, FAILED)["id"]
    for _ in range(4):
        client.dispatch("ReportJob", delay=600)
    for run_id in start(api, define("MailJob"), 1000):
        api.store.end(run_id, FAILED)

    assert ids(client.runs("ReportJob", Status.FAILED)) == [failed]


@pytest.mark.parametrize("version", [MAY])
def test_a_status_means_what_the_run_itself_says(api, client, define):
    marked, failed, silent, lost = start(api, define("MailJob"), 4)
    api.store.clock_lead += timedelta(minutes=3)
    api.store.restart()
    api.store.end(failed, FAILED)
    api.store.end(silent, FAILED, exception="No duration")["durationMs"] = None
    api.store.occurrences[lost]["status"] = UNKNOWN

    for status, expected in [(Status.UNKNOWN, [marked, lost]), (Status.FAILED, [failed, silent])]:
        runs = client.runs(status=status)
        assert ids(runs) == expected
        assert {run.status() for run in runs} == {status}


@pytest.mark.parametrize("version", [LATE])
def test_a_bad_argument_is_refused_before_any_request(api, client):
    for arguments, problem in [
        ({"status": "failed"}, "such as Status.FAILED"),
        ({"limit": 0}, "limit cannot be 0"),
        ({"limit": 1001}, "limit cannot be 1001"),
        ({"job": ""}, "cannot be ''"),
        ({"job": Status.FAILED}, "cannot be <Status.FAILED"),
        ({"job": print}, "not the handler of any job"),
    ]:
        with pytest.raises(InvalidRequestError, match=problem):
            client.runs(**arguments)

    assert api.calls == []
