"""What a dispatch becomes on the server."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from milvaion_worker import InvalidRequestError, NotFoundError, RefusedError, Status
from milvaion_worker.client.rest import dispatcher
from tests.support.rest import LATE
from tests.support.rest.store import COMPLETED, RUNNING, UNKNOWN
from tests.support.waiting import DEADLINE


def test_after_the_first_call_a_dispatch_is_one_request(api, client):
    client.dispatch("MailJob")
    api.calls.clear()

    client.dispatch("MailJob", {"n": 2})

    assert [call.route for call in api.calls] == ["POST /jobs/job/trigger"]
    (standing,) = api.store.jobs.values()
    assert standing["displayName"] == "shop/dispatch/MailJob"
    assert standing["concurrentExecutionPolicy"] == 1
    assert standing["autoDisableSettings"] == {"enabled": False}


def test_a_known_job_can_be_dispatched_while_its_worker_is_down(api, connect):
    connect().dispatch("MailJob")
    api.store.workers.clear()

    assert connect().dispatch("MailJob").status() is Status.QUEUED
    with pytest.raises(RefusedError, match=r"Worker shop not found\. The worker has to be running"):
        connect().dispatch("ReportJob")


@pytest.mark.parametrize("delay", [None, 0.1, 600])
def test_a_dispatch_that_needs_the_worker_waits_while_it_is_replaced(
    api, client, monkeypatch, delay
):
    monkeypatch.setattr(dispatcher, "_WAIT_FOR_WORKER", DEADLINE)
    workers, api.store.workers = api.store.workers, {}
    api.refresh = lambda: api.count("POST /jobs/job") > 1 and api.store.workers.update(workers)

    assert client.dispatch("MailJob", delay=delay).status() is Status.QUEUED

    first, second = (call.fields for call in api.calls if call.route == "POST /jobs/job")
    assert len(api.store.jobs) == 1
    if delay == 600:
        assert first["executeAt"] == second["executeAt"]


def test_a_deleted_definition_is_created_again_and_a_paused_one_is_not(api, client):
    client.dispatch("MailJob")
    api.store.jobs.clear()

    client.dispatch("MailJob")

    (standing,) = api.store.jobs.values()
    standing["isActive"] = False
    for name, delay in (("MailJob", None), ("MailJob", 60), ("mailjob", 60)):
        with pytest.raises(RefusedError, match="Job is not active"):
            client.dispatch(name, delay=delay)
    assert client.dispatch("ReportJob", delay=60).status() is Status.QUEUED


def test_rows_that_the_server_failed_to_filter_are_not_acted_on(api, connect):
    api.store.drops_filters = True
    api.store.workers |= {"other": ["MailJob"], "shop": ["MailJob", "MailJob2"]}
    others = [connect(worker_id="other").dispatch("MailJob"), connect().dispatch("MailJob2")]
    client = connect()
    run, delayed = client.dispatch("MailJob"), client.dispatch("MailJob", delay=60)
    for other in others:
        api.store.occurrences[other.id]["status"] = COMPLETED
    api.store.bury(others[0].id)
    api.store.bury(others[1].id)["resolved"] = True

    row = api.store.occurrences[run.id]
    assert api.store.jobs[row["jobId"]]["displayName"] == "shop/dispatch/MailJob"
    assert run.status() is delayed.status() is Status.QUEUED
    assert client.dead_jobs() == []
    assert client.stats().dead == 1


@pytest.mark.parametrize("version", [LATE])
def test_a_secret_is_expanded_only_when_the_caller_allows_it(api, client):
    run = client.dispatch("MailJob", ["{{secret:smtp}}"], allow_secret_references=True)

    assert json.loads(api.store.occurrences[run.id]["jobData"]) == ["hunter2"]
    with pytest.raises(RefusedError, match="Secret not found"):
        client.dispatch("MailJob", ["{{secret:other}}"], allow_secret_references=True)


def test_a_run_that_may_only_be_late_is_not_called_cancelled(api, client):
    run = client.dispatch("MailJob")
    api.store.occurrences[run.id]["status"] = UNKNOWN

    with pytest.raises(RefusedError, match="Status: Unknown"):
        run.cancel()


def test_a_short_delay_is_raised_so_that_the_job_does_not_run_at_once(api, client):
    api.store.clock_lead = timedelta(seconds=-60)  # A slow machine would make it due at once.
    before = datetime.now(UTC)

    run = client.dispatch("MailJob", {"n": 1}, delay=0.5)

    execute_at = datetime.fromisoformat(api.store.jobs[run.id]["executeAt"])
    assert execute_at > before + timedelta(seconds=6)
    assert execute_at.microsecond == 0


def test_a_delayed_run_follows_its_occurrence_once_it_is_due(api, client):
    run = client.dispatch("MailJob", {"n": 1}, delay=600)
    occurrence = api.store.fire(run.id)
    with pytest.raises(RefusedError, match="cancels only running jobs"):
        run.cancel()

    api.store.end(occurrence["id"], COMPLETED, result="12e345")

    assert client.get_run(run.id).wait(0).result == "12e345"
    assert run.id in api.store.jobs


def test_a_delayed_run_that_is_gone_after_its_time_is_not_called_cancelled(api, client):
    run = client.dispatch("MailJob", delay=600)
    api.store.jobs[run.id].update(executeAt="2020-01-01T00:00:00Z", isActive=False)
    found = client.get_run(run.id)
    api.store.jobs.clear()

    with pytest.raises(NotFoundError, match="has been deleted"):
        found.status()


def test_a_delayed_run_whose_occurrence_was_deleted_is_not_queued(api, client):
    job_id = client.dispatch("MailJob", delay=600).id
    api.store.jobs[job_id]["executeAt"] = "2020-01-01T00:00:00Z"
    run = client.get_run(job_id)
    assert run.status() is Status.QUEUED

    del api.store.occurrences[api.store.fire(job_id)["id"]]

    for call in (run.status, run.wait, run.cancel, client.get_run(job_id).status):
        with pytest.raises(NotFoundError, match="has been deleted"):
            call()


def test_a_delayed_run_whose_time_redis_has_lost_can_still_be_cancelled(api, client):
    run = client.dispatch("MailJob", delay=600)
    api.store.jobs[run.id]["executeAt"] = None

    assert run.status() is Status.QUEUED
    assert run.cancel() is True
    assert api.store.jobs == {}


def test_a_delayed_run_that_fires_between_two_requests_is_not_taken_for_deleted(api, client):
    run = client.dispatch("MailJob", delay=600)
    api.before_each_call = lambda route: route == "GET /jobs/job" and api.store.fire(run.id)
    api.store.publish = lambda row: row.update(status=RUNNING)

    assert run.status() is Status.RUNNING


def test_a_delayed_run_that_an_operator_paused_is_still_queued(api, client):
    run = client.dispatch("MailJob", delay=600)
    api.store.jobs[run.id].update(isActive=False, executeAt=None)

    assert run.status() is client.get_run(run.id).status() is Status.QUEUED


def test_wait_goes_on_through_unknown_and_reads_the_logs_only_at_the_end(api, client):
    run = client.dispatch("MailJob")
    statuses = iter([RUNNING, UNKNOWN, RUNNING, COMPLETED, COMPLETED])
    api.refresh = lambda: api.store.occurrences[run.id].update(status=next(statuses))

    assert run.wait().status is Status.COMPLETED
    assert api.count("GET /jobs/occurrences/occurrence") == 1


def test_logs_are_sorted_and_without_repeats(api, client):
    run = client.dispatch("MailJob", {"to": "ada"})
    (trigger,) = run.logs()
    assert (trigger.category, trigger.data) == ("ManualTrigger", {"CustomJobData": '{"to": "ada"}'})
    assert "ada" not in repr(trigger)
    api.store.occurrences[run.id]["logs"] = [
        {"id": "a", "timestamp": "2026-11-20T03:00:01.1234567+01:00", "message": "one"},
        {"id": "b", "timestamp": "2026-11-20T02:00:02Z", "message": "two", "category": None},
    ]

    assert [line.message for line in run.logs()] == ["one", "two"]


def test_a_long_name_gets_a_definition_whose_failures_can_be_stored(api, connect):
    worker_id, names = "w" * 100, ["𝄞" * 99 + "a", "𝄞" * 99 + "b"]
    api.store.workers[worker_id] = names

    for name in names * 2:
        connect(worker_id=worker_id).dispatch(name)

    lengths = [len(job["displayName"].encode("utf-16-le")) // 2 for job in api.store.jobs.values()]
    assert len(lengths) == 2
    assert max(lengths) <= 200


def test_a_job_that_was_saved_but_not_scheduled_is_told_of(api, client, caplog):
    api.store.creation_warning = "Saved, but not scheduled until the API restarts"

    client.dispatch("MailJob", delay=60)

    assert "not scheduled until the API restarts" in caplog.text


def test_only_dispatching_needs_a_worker_id(connect):
    client = connect(worker_id=None)

    assert client.stats().queued == 0
    with pytest.raises(InvalidRequestError, match="MILVAION_WORKER_ID"):
        client.dispatch("MailJob")
