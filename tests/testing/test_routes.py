"""The local routes, called as the function that they are."""

import json
import uuid

import pytest

from milvaion_worker.local_scheduler import routes
from milvaion_worker.local_scheduler.embedded import EmbeddedScheduler
from milvaion_worker.local_scheduler.exchange import Request
from milvaion_worker.local_scheduler.run_store import Retention

STARTS_WITH, EQUALS, AFTER, SINCE, BEFORE, UNTIL, IN = 3, 5, 7, 8, 9, 10, 17


class Api:
    def __init__(self, retention=None):
        self._scheduler = EmbeddedScheduler(retention)

    def __call__(self, method, path, **body):
        request = Request(method, f"/api/v1{path}", json.dumps(body).encode())
        return json.loads(routes.answer(self._scheduler, request).body)

    def create(self, name, **fields):
        job = {"displayName": f"shop/dispatch/{name}", "workerId": "shop", "selectedJobName": name}
        return self("POST", "/jobs/job", **job | fields)

    def standing(self, name):
        return self.create(name, cronExpression="0 0 0 29 2 1")["data"]

    def trigger(self, job_id):
        return self("POST", "/jobs/job/trigger", jobId=job_id)["data"]

    def cancel(self, run_id):
        assert self("POST", "/jobs/occurrences/cancel", occurrenceId=run_id)["data"]

    def list(self, path, *criteria, **body):
        criterias = [dict(zip(("filterBy", "type", "value"), c, strict=True)) for c in criteria]
        return self("PATCH", path, filtering={"criterias": criterias}, **body)

    def ids(self, *criteria, path="/jobs/occurrences"):
        return [row["id"] for row in self.list(path, *criteria)["data"]]


@pytest.fixture
def api():
    return Api()


def test_runs_come_newest_first_in_pages_that_a_new_run_does_not_shift(api):
    job_id = api.standing("MailJob")
    made = [api.trigger(job_id) for _ in range(300)]
    seen, page = [], {"hasNextPage": True, "nextCursor": None}

    while page["hasNextPage"]:
        page = api.list("/jobs/occurrences", rowCount=100, cursor=page["nextCursor"])
        seen.append([row["id"] for row in page["data"]])
        api.trigger(job_id)

    assert seen == [made[:199:-1], made[199:99:-1], made[99::-1]]
    assert made == sorted(made)
    assert {uuid.UUID(run_id).version for run_id in made} == {7}


def test_criteria_are_anded_and_an_unfit_one_is_dropped(api):
    mail, report = api.standing("MailJob"), api.standing("ReportJob")
    first, second, third = map(api.trigger, (mail, report, mail))
    api.cancel(third)
    (row,) = api.list("/jobs/occurrences", ("Id", EQUALS, second))["data"]

    assert (row["jobId"], row["jobName"], row["workerId"]) == (report, "ReportJob", "shop")
    assert api.ids(("JobId", EQUALS, mail)) == [third, first]
    assert api.ids(("JobId", EQUALS, mail), ("Status", EQUALS, 0)) == [first]
    assert api.ids(("Id", EQUALS, second), ("JobId", EQUALS, mail)) == []
    for operator, fits in {AFTER: False, SINCE: True, BEFORE: False, UNTIL: True}.items():
        assert (second in api.ids(("CreatedAt", operator, row["createdAt"]))) == fits
    assert api.ids(("Colour", EQUALS, "red"), ("Status", IN, [4])) == [third, second, first]
    assert api.ids(("JobType", EQUALS, "ReportJob"), path="/jobs") == [report]
    assert api.ids(("DisplayName", STARTS_WITH, "shop/dispatch/M"), path="/jobs") == [mail]
    for wrong in (("Status", EQUALS, "4"), ("CreatedAt", AFTER, "2026-01-01T00:00:00")):
        assert not api.list("/jobs/occurrences", wrong)["isSuccess"]


def test_jobs_are_sorted_and_paged_and_no_schedule_is_taken_that_would_never_fire(api):
    first, *_ = map(api.standing, ("A", "B", "C", "A"))

    page = api.list("/jobs", pageNumber=2, rowCount=2, sorting={"sortBy": "Id", "type": 1})

    assert [row["id"] for row in page["data"]] == [first]
    assert (page["totalPageCount"], page["totalDataCount"]) == (2, 3)
    assert not api.create("A", displayName="nightly", cronExpression="0 0 2 * * *")["isSuccess"]


@pytest.mark.parametrize("retention", [Retention(runs=2), Retention(size=25)])
def test_only_ended_runs_are_forgotten_and_they_still_count(retention):
    api = Api(retention)
    waiting, *ended = (api.create("MailJob", jobData='"12345678"')["data"] for _ in range(5))

    for run_id in ended:
        api.cancel(run_id)

    assert api.ids()[::-1] == api.ids(path="/jobs") == [waiting, *ended[-2:]]
    assert api("GET", "/dashboard")["data"]["cancelledJobs"] == 4
