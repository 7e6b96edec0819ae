"""Finding the jobs that failed for good, and the labels that Milvaion gives them."""

import json
import os
import signal

import pytest

from milvaion_worker import Status
from tests.support.jobs import fail, hang, refuse
from tests.support.messages import Kind
from tests.support.rest import MAY
from tests.support.rest.store import (
    FAILED,
    MAX_RETRIES_EXCEEDED,
    UNHANDLED_EXCEPTION,
    WORKER_CRASH,
)
from tests.support.waiting import DEADLINE

on_may = pytest.mark.parametrize("version", [MAY])


def app(worker):
    def crash(ctx):
        os.kill(os.getpid(), signal.SIGSEGV)

    retried = {"max_retries": 1, "backoff": 0}
    worker.add_job("RefusedJob", refuse)
    worker.add_job("RefusedLaterJob", lambda c: refuse(c) if c.retry_count else fail(c), **retried)
    worker.add_job("ExhaustedJob", fail, **retried)
    worker.add_job("CrashJob", crash, max_retries=0)
    worker.add_job("CrashAgainJob", crash, **retried)
    worker.add_job("HangJob", hang)


@pytest.fixture
def live_client(live_client, scheduler, start_worker):
    start_worker(app)
    scheduler.wait_for(Kind.REGISTRATION)
    return live_client


@on_may
def test_jobs_that_fail_at_once_are_saved_with_their_worker_and_the_right_label(
    api, scheduler, live_client
):
    labels = {
        "RefusedJob": UNHANDLED_EXCEPTION,
        "RefusedLaterJob": UNHANDLED_EXCEPTION,
        "ExhaustedJob": MAX_RETRIES_EXCEEDED,
        "CrashJob": WORKER_CRASH,
        "CrashAgainJob": WORKER_CRASH,
    }
    for name in labels:
        live_client.dispatch(name)

    scheduler.wait_until(lambda: live_client.stats().dead == len(labels), "the dead letters")

    records = api.store.failed.values()
    assert {record["workerId"] for record in records} == {scheduler.worker_id}
    assert {record["jobNameInWorker"]: record["failureType"] for record in records} == labels
    retries = {dead.job_name: dead.retry_count for dead in live_client.dead_jobs()}
    assert [retries[name] for name in labels] == [0, 1, 1, 0, 1]


@on_may
def test_a_cancel_is_counted_once_and_keeps_its_note(scheduler, live_client):
    run = live_client.dispatch("HangJob")
    scheduler.wait_until(lambda: run.status() is Status.RUNNING, "the job to start")

    run.cancel()

    scheduler.expect(run.id, None).wait_until_finished()
    assert run.wait(DEADLINE).error.startswith("Job cancelled by ada")
    assert live_client.stats().cancelled == 1


def test_records_that_were_saved_without_a_worker_are_found_by_their_name(api, connect):
    api.store.workers["shop-eu"] = ["MailJob"]
    client = connect()
    ours, theirs = client.dispatch("MailJob"), connect(worker_id="shop-eu").dispatch("MailJob")
    records = [
        api.store.bury(ours.id, workerId=None),
        api.store.bury(ours.id, workerId="shop"),
        api.store.bury(ours.id, workerId="shop", jobDisplayName="Made in the dashboard"),
        api.store.bury(ours.id, workerId=None),
    ]
    api.store.bury(theirs.id, workerId=None)
    api.store.bury(theirs.id, workerId="shop-eu", jobDisplayName="shop/dispatch/MailJob")
    newest_first = [record["id"] for record in records[::-1]]

    assert [dead.id for dead in client.dead_jobs()] == newest_first
    assert [dead.id for dead in client.dead_jobs(limit=2)] == newest_first[:2]
    assert len(connect(worker_id=None).dead_jobs()) == 6


def test_dead_jobs_are_read_across_pages_up_to_the_limit(api, client):
    run = client.dispatch("MailJob")
    ids = [api.store.bury(run.id)["id"] for _ in range(205)]

    assert [dead.id for dead in client.dead_jobs(limit=202)] == ids[::-1][:202]
    assert client.stats().dead == 205


@pytest.mark.parametrize("worker_id", ["shop", None])
def test_a_delayed_job_that_died_is_retried_through_the_standing_definition(
    api, connect, worker_id
):
    delayed = connect().dispatch("MailJob", {"n": 1}, delay=600)
    occurrence = api.store.end(api.store.fire(delayed.id)["id"], FAILED)
    api.store.jobs[delayed.id]["isActive"] = False
    dead = api.store.bury(occurrence["id"], workerId=worker_id)

    run = connect(worker_id=None).retry_dead_job(dead["id"])

    again = api.store.occurrences[run.id]
    assert api.store.jobs[again["jobId"]]["displayName"] == "shop/dispatch/MailJob"
    assert json.loads(again["jobData"]) == {"n": 1}
