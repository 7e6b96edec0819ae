"""What the client makes of a key, of an unclear answer to it, and of a duplicate's status."""

import enum
import json
import uuid
from datetime import timedelta

import pytest

from milvaion_worker import (
    AsyncClient,
    InvalidRequestError,
    NotFoundError,
    OutcomeUnknownError,
    Status,
)
from milvaion_worker.protocol.outcomes import Duplicate
from tests.support.rest import LATE
from tests.support.rest.store import CANCELLED, COMPLETED, FAILED, RUNNING

pytestmark = pytest.mark.parametrize("version", [LATE])

TRIGGER, CREATE = "POST /jobs/job/trigger", "POST /jobs/job"


def key_of(row):
    return json.loads(row["jobData"])["__milvaion__"]["idempotencyKey"]


def mark_duplicate(api, run_id, original_id):
    api.store.end(run_id, CANCELLED, exception=Duplicate(original_id).reason)


def test_a_key_is_sent_as_a_digest_whatever_its_type(api, client):
    def sent(key):
        return key_of(api.store.occurrences[client.dispatch("MailJob", idempotency_key=key).id])

    an_id, number, word = uuid.uuid4(), enum.IntEnum("N", {"A": 0}), enum.StrEnum("W", {"A": "0"})

    # A release that changed this digest would forget the keys of the one before.
    assert {sent(0), sent("0"), sent(number.A), sent(word.A)} == {
        "5feceb66ffc86f38d952786c6d696c79"
    }
    assert sent(an_id) == sent(str(an_id))
    assert len({sent(odd) for odd in ("{{secret:smtp}}", "\0", "\ud800", "é" * 1000)}) == 4


def test_a_bad_key_is_refused_without_being_quoted(api, client):
    for key in ("", " \n", "ada" * 334, 10**5000, True, 1.5, b"ada", ("ada", 1)):
        with pytest.raises(InvalidRequestError, match="idempotency_key") as raised:
            client.dispatch("MailJob", idempotency_key=key)
        assert "ada" not in str(raised.value)
    with pytest.raises(TypeError, match="idempotency_key"):
        client.dispatch_many("MailJob", [1, 2], idempotency_key="k")

    assert api.calls == []


def test_an_unclear_dispatch_is_resent_a_few_times(api, client, awaited):
    api.spoil(TRIGGER, takes_effect=True, times=2)
    run = client.dispatch("MailJob", idempotency_key="k")
    assert list(api.store.occurrences)[2:] == [run.id]
    assert len(set(map(key_of, api.store.occurrences.values()))) == 1

    other = awaited(AsyncClient(**api.options, worker_id="shop"))
    api.spoil(CREATE)
    delayed = other.dispatch("MailJob", delay=timedelta(hours=1), idempotency_key="k")
    other.close()
    assert key_of(api.store.jobs[delayed.id]) == key_of(api.store.occurrences[run.id])

    api.spoil(TRIGGER, times=4)
    with pytest.raises(OutcomeUnknownError, match="safe to call again"):
        client.dispatch("MailJob", idempotency_key="k")
    assert api.count(TRIGGER) == 6

    api.spoil(TRIGGER, (403, ""), times=2)
    with pytest.raises(OutcomeUnknownError, match=r"an earlier try.*no permission"):
        client.dispatch("MailJob", idempotency_key="k")


def test_a_dead_jobs_retry_keeps_its_key(api, client):
    run = client.dispatch("MailJob", [1], idempotency_key="k", expires=60)
    dead = api.store.bury(api.store.end(run.id, FAILED)["id"])

    again = api.store.occurrences[client.retry_dead_job(dead["id"]).id]

    reserved = {"idempotencyKey": key_of(api.store.occurrences[run.id]), "data": [1]}
    assert json.loads(again["jobData"]) == {"__milvaion__": reserved}


def test_no_text_of_a_job_or_an_operator_passes_for_the_mark_of_a_duplicate(api, client):
    other, *runs = (client.dispatch("MailJob") for _ in range(4))
    mark = Duplicate(other.id).reason
    api.store.end(runs[0].id, COMPLETED, result=mark)
    api.store.end(runs[1].id, FAILED, exception=mark)
    api.store.end(runs[2].id, CANCELLED, exception=f"Job cancelled by ada . Reason : {mark}")

    assert [run.wait(0).status for run in runs] == [COMPLETED, FAILED, CANCELLED]


def test_a_chain_of_duplicates_is_followed_to_its_end_also_after_a_loop(api, client):
    first, second, third = runs = [client.dispatch("MailJob") for _ in range(3)]
    batch = client.get_batch([run.id for run in runs], "MailJob")
    api.store.occurrences[first.id]["status"] = RUNNING
    mark_duplicate(api, second.id, first.id)
    mark_duplicate(api, third.id, second.id)
    assert (third.status(), batch.counts()) == (Status.RUNNING, {Status.RUNNING: 3})

    mark_duplicate(api, first.id, second.id)
    assert (third.status(), batch.counts()) == (Status.UNKNOWN, {Status.UNKNOWN: 3})

    api.store.end(second.id, COMPLETED, result="7")
    assert [each.result for each in (first.wait(5), third.wait(5), *batch.wait(5))] == [7] * 5


def test_a_delayed_duplicate_follows_its_original_until_that_is_deleted(api, client):
    original = client.dispatch("MailJob")
    delayed = client.dispatch("MailJob", delay=timedelta(hours=1))
    assert delayed.progress() is None
    fired = api.store.fire(delayed.id)["id"]
    mark_duplicate(api, fired, original.id)
    api.store.end(original.id, FAILED, exception="It broke")
    outcome = delayed.wait(0)
    assert (outcome.error, outcome.duplicate_of) == ("It broke", original.id)

    del api.store.occurrences[original.id]

    with pytest.raises(NotFoundError, match=f"repeats the run {original.id}, which has been"):
        client.get_run(fired).wait(0)
    (outcome,) = client.get_batch([fired], "MailJob").wait(5)
    assert (outcome.status, original.id in outcome.error) == (Status.UNKNOWN, True)
