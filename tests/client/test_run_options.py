"""What a typed dispatch, a datetime and an expiry become on the server."""

import json
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone

import pytest

from milvaion_worker import (
    AsyncClient,
    Client,
    InvalidRequestError,
    JobRef,
    NotFoundError,
    Status,
    UnexpectedReplyError,
)
from tests.support.rest import LATE
from tests.support.rest.store import COMPLETED, FAILED

pytestmark = pytest.mark.parametrize("version", [LATE])

IN_A_MONTH = datetime.now(timezone(timedelta(hours=9))).replace(microsecond=0) + timedelta(30)


@dataclass
class Mail:
    to: str


MAIL = JobRef("MailJob", data=Mail, result=Mail)


def reserved(api, run):
    return json.loads(api.store.occurrences[run.id]["jobData"])["__milvaion__"]


def test_a_misfit_costs_no_request_and_a_fit_is_sent_as_by_name(api, client):
    with pytest.raises(InvalidRequestError, match="no field 'too'"):
        client.dispatch(MAIL, {"to": "ada", "too": "bob"})
    assert api.calls == []

    runs = [client.dispatch(job, Mail("ada")) for job in (MAIL, "MailJob")]

    assert {api.store.occurrences[run.id]["jobData"] for run in runs} == {'{"to": "ada"}'}
    assert ([run.job_name for run in runs], len(api.store.jobs)) == (["MailJob"] * 2, 1)


@pytest.mark.parametrize("client_class", [Client, AsyncClient])
def test_a_result_has_its_type_also_when_the_run_is_found_again(api, client):
    run = client.dispatch(JobRef("MailJob", result=str))
    api.store.end(run.id, COMPLETED, result="12")

    assert run.wait(0).result == "12"
    assert client.get_run(run.id, JobRef("mailjob", result=str)).wait(0).result == "12"
    assert client.get_run(run.id).wait(0).result == 12
    with pytest.raises(UnexpectedReplyError, match="has completed, but its result does not have"):
        client.get_run(run.id, MAIL).wait(0)
    with pytest.raises(NotFoundError, match="of ReportJob"):
        client.get_run(run.id, JobRef("ReportJob"))


def test_a_typed_run_that_failed_has_no_result(api, client):
    run = client.dispatch(MAIL, Mail("ada"))
    api.store.end(run.id, FAILED, exception="no such mailbox")

    assert (run.wait(0).status, run.wait(0).result) == (Status.FAILED, None)


@pytest.mark.parametrize("own_worker", ["shop", None])
def test_a_reference_reaches_the_worker_that_it_names(api, connect, own_worker):
    api.store.workers["billing"] = ["MailJob"]

    connect(worker_id=own_worker).dispatch(JobRef("MailJob", worker_id="billing"))

    (standing,) = api.store.jobs.values()
    assert standing["displayName"] == "billing/dispatch/MailJob"
    assert standing["workerId"] == "billing"


def test_a_delay_can_be_a_moment_in_any_zone_and_one_in_the_past_is_now(api, client):
    later = client.dispatch("MailJob", delay=IN_A_MONTH)
    now = client.dispatch("MailJob", delay=datetime.min.replace(tzinfo=UTC))

    assert datetime.fromisoformat(api.store.jobs[later.id]["executeAt"]) == IN_A_MONTH
    assert now.id in api.store.occurrences


def test_an_expiry_travels_as_a_moment_in_utc(api, client):
    before = datetime.now(UTC)
    runs = [client.dispatch("MailJob", expires=when) for when in (IN_A_MONTH, 60, timedelta(0, 60))]

    exact, *spans = (datetime.fromisoformat(reserved(api, run)["expiresAt"]) for run in runs)
    assert exact == IN_A_MONTH
    for moment in spans:
        assert before + timedelta(seconds=59) < moment <= datetime.now(UTC) + timedelta(seconds=60)


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"delay": datetime(2030, 1, 1)}, "delay has no time zone"),
        ({"expires": datetime(2030, 1, 1)}, "expires has no time zone"),
        ({"delay": IN_A_MONTH + timedelta(365)}, r"delay cannot be datetime.*364 days"),
        ({"expires": -1}, "expires cannot be -1.* or an aware datetime"),
        ({"expires": "1h"}, "expires cannot be '1h'"),
        ({"delay": 60, "expires": 30}, "would expire before its delay is over"),
    ],
)
def test_a_wrong_time_is_refused(api, client, options, problem):
    with pytest.raises(InvalidRequestError, match=problem):
        client.dispatch("MailJob", **options)

    assert api.calls == []


def test_an_expiry_within_the_shortest_delay_is_refused(api, client):
    with pytest.raises(InvalidRequestError, match="by at least 7"):
        client.dispatch("MailJob", delay=2, expires=6)

    assert api.store.jobs == {}


def test_a_dead_job_runs_again_with_its_attempts_and_without_its_expiry(api, client):
    first = client.dispatch("MailJob", [1], expires=60, max_attempts=2)
    api.store.end(first.id, FAILED)
    api.store.bury(first.id)
    (dead,) = client.dead_jobs()

    second = client.retry_dead_job(dead.id)

    assert dead.data == [1]
    assert reserved(api, second) == {"maxAttempts": 2, "data": [1]}
