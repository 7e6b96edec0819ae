"""Typed errors, and what is sent again."""

import socket
import threading
import traceback

import pytest

from milvaion_worker import (
    AsyncClient,
    AuthenticationError,
    Client,
    ClientError,
    OutcomeUnknownError,
    PermissionDeniedError,
    RefusedError,
    Status,
    UnavailableError,
    UnexpectedReplyError,
)
from tests.support.rest import LATE, MAY
from tests.support.rest.accounts import KEY, PASSWORD, USER
from tests.support.rest.envelopes import ERROR, VALIDATION, WARNING, failure, success
from tests.support.rest.server import DASHBOARD_PAGE
from tests.support.rest.store import COMPLETED

pytestmark = pytest.mark.parametrize("client_class", [Client, AsyncClient])

TRIGGER, CREATE, LOGIN = "POST /jobs/job/trigger", "POST /jobs/job", "POST /account/login"
DOUBTFUL = [
    None,
    (500, failure("Oops", ERROR, 500)),
    (400, failure("Oops", ERROR, 400)),
    (200, failure("PostgreSQL is shutting down", WARNING, 200)),
    (504, ""),
]


@pytest.fixture
def user(connect):
    return connect(api_key=None, api_username=USER, api_password=PASSWORD)


@pytest.mark.parametrize("version", [LATE])
@pytest.mark.parametrize(
    ("reply", "kind", "text"),
    [
        ((200, failure("Too long", VALIDATION, 400)), RefusedError, "Too long"),
        ((200, {"isSuccess": False}), RefusedError, "no reason"),
        ((400, {"title": "Invalid", "errors": {"$.jobId": []}}), RefusedError, "Invalid $.jobId"),
        ((401, ""), AuthenticationError, "MILVAION_API_KEY"),
        ((401, failure(f"No key {KEY}", 3, 401)), AuthenticationError, "No key ***"),
        ((403, ""), PermissionDeniedError, "POST /milvaion/api/v1/jobs/job/trigger"),
        ((413, "<html>"), RefusedError, "larger than"),
        ((429, ""), UnavailableError, "429"),
        ((200, DASHBOARD_PAGE), UnexpectedReplyError, "an HTML page"),
        ((404, {"detail": "?"}), UnexpectedReplyError, "MILVAION_API_URL"),
        ((200, success({"id": 1})), UnexpectedReplyError, "unknown shape"),
    ],
)
def test_each_failure_has_its_type_and_never_holds_the_key(api, client, reply, kind, text):
    api.spoil(TRIGGER, reply, times=3)

    with pytest.raises(ClientError) as raised:
        client.dispatch("MailJob")

    assert raised.type is kind
    assert text in str(raised.value)
    assert KEY not in "".join(traceback.format_exception(raised.value))


def test_the_url_may_end_in_the_api_path_but_must_not_have_a_wrong_prefix(api, connect):
    for suffix in ("/", "/api/v1", "/api/v1.0/"):
        assert connect(api_url=api.url + suffix).stats().dead == 0
    with pytest.raises(UnexpectedReplyError, match=r"(HTML page|HTTP 405).*path prefix"):
        connect(api_url=f"{api.url}/wrong").stats()


@pytest.mark.parametrize("version", [MAY])
def test_a_key_for_a_server_without_keys_points_to_the_login(connect):
    with pytest.raises(AuthenticationError, match="before July 2026 takes no key"):
        connect(api_key=KEY, api_username=None, api_password=None).stats()


def test_a_user_who_is_no_manager_is_told_so(api, user):
    api.accounts.is_manager = False

    with pytest.raises(PermissionDeniedError, match="of type Manager"):
        user.stats()


@pytest.mark.parametrize(
    "permission", ["ScheduledJobManagement.List", "FailedOccurrenceManagement.List"]
)
def test_stats_need_two_permissions(api, client, permission):
    api.accounts.denied = {permission}

    with pytest.raises(PermissionDeniedError):
        client.stats()


@pytest.mark.parametrize("reply", DOUBTFUL)
def test_a_trigger_with_no_clear_answer_is_not_sent_again_and_a_read_is(api, client, reply):
    api.spoil(TRIGGER, reply, takes_effect=True)
    api.spoil("GET /dashboard", reply, times=2)

    with pytest.raises(OutcomeUnknownError, match="may have accepted the job"):
        client.dispatch("MailJob")

    assert client.stats().queued == api.count(TRIGGER) == 1


def test_a_trigger_that_times_out_has_an_unknown_outcome(api, connect):
    client, released = connect(api_timeout=1), threading.Event()
    api.before_each_call = lambda route: route == TRIGGER and released.wait()
    try:
        with pytest.raises(OutcomeUnknownError, match="timed out"):
            client.dispatch("MailJob")
    finally:
        released.set()


def test_a_trigger_that_had_no_effect_is_sent_again(api, client):
    api.spoil(TRIGGER, (429, ""), times=2)

    assert client.dispatch("MailJob").status() is Status.QUEUED


def test_a_server_that_is_down_is_unavailable_and_not_in_doubt(connect):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        client = connect(api_url=f"http://127.0.0.1:{unheard.getsockname()[1]}")
        with pytest.raises(UnavailableError, match=r"Cannot reach http://127\.0\.0\.1"):
            client.dispatch("MailJob", delay=60)


def test_a_creation_with_no_answer_is_looked_for_and_never_repeated(api, client):
    api.spoil(CREATE, takes_effect=True)
    assert [client.dispatch("MailJob", delay=60).id] == list(api.store.jobs)

    api.spoil(CREATE, times=2)
    with pytest.raises(OutcomeUnknownError):
        client.dispatch("MailJob", delay=60)
    with pytest.raises(UnavailableError):
        client.dispatch("MailJob")
    assert (api.count(CREATE), api.count(TRIGGER)) == (3, 0)


def test_a_cancel_whose_answer_is_lost_still_succeeds(api, client):
    running, delayed = client.dispatch("MailJob"), client.dispatch("MailJob", delay=60)
    api.store.occurrences[running.id]["status"] = Status.RUNNING
    api.spoil("POST /jobs/occurrences/cancel", takes_effect=True)
    api.spoil("DELETE /jobs/job", takes_effect=True)

    assert running.cancel() is delayed.cancel() is True


def test_wait_outlasts_an_outage_and_names_it_at_the_deadline(api, client):
    run = client.dispatch("MailJob")
    api.store.occurrences[run.id]["status"] = COMPLETED
    api.spoil("PATCH /jobs/occurrences", (503, ""), times=8)

    with pytest.raises(TimeoutError, match="HTTP 503"):
        run.wait(0)
    assert run.wait().status is Status.COMPLETED


def test_a_retry_that_could_not_be_recorded_names_its_new_run(api, client):
    dead = api.store.bury(client.dispatch("MailJob").id)
    api.spoil("PUT /jobs/occurrences/occurrence/failed", (200, failure("No", WARNING, 400)))

    with pytest.raises(ClientError) as raised:
        client.retry_dead_job(dead["id"])

    assert f"runs again as {max(api.store.occurrences)}" in str(raised.value)


def test_a_user_logs_in_once_and_again_when_the_token_expires(api, user):
    user.dispatch("MailJob")
    api.accounts.tokens = dict.fromkeys(api.accounts.tokens, False)

    user.dispatch("MailJob")

    assert (api.count(LOGIN), len(api.store.occurrences)) == (2, 2)


@pytest.mark.parametrize("reply", DOUBTFUL)
def test_a_login_with_no_clear_answer_is_left_to_the_next_call(api, user, reply):
    api.spoil(LOGIN, reply)

    with pytest.raises(UnavailableError, match="login"):
        user.dispatch("MailJob")

    assert api.count(LOGIN) == 1
    assert user.dispatch("MailJob").id in api.store.occurrences


def test_a_wrong_password_is_tried_only_once(api, connect):
    client = connect(api_key=None, api_username=USER, api_password="guess")

    for _ in range(2):
        with pytest.raises(AuthenticationError, match="will be locked after 4"):
            client.stats()

    assert api.count(LOGIN) == 1


def test_a_client_that_met_a_lockout_works_once_it_is_over(api, user):
    api.accounts.lock()
    with pytest.raises(AuthenticationError, match="has been locked") as raised:
        user.stats()

    api.accounts.end_lockout()

    assert user.stats().dead == 0
    assert isinstance(raised.value, UnavailableError)


def test_a_wrong_password_that_met_a_lockout_does_not_cause_another(api, connect):
    client = connect(api_key=None, api_username=USER, api_password="guess")
    api.accounts.lock()

    for number in range(8):
        if number == 2:
            api.accounts.end_lockout()
        with pytest.raises(AuthenticationError):
            client.stats()

    assert api.accounts.wrong_passwords == 1
