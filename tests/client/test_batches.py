"""Following a batch gives the right answer in few requests, whatever else the server holds."""

import json
from collections import Counter
from datetime import timedelta

import pytest

from milvaion_worker import (
    AsyncClient,
    Client,
    InvalidRequestError,
    JobRef,
    RefusedError,
    Status,
)
from milvaion_worker.client.rest import tracker
from tests.support.rest import MAY, job_endpoints
from tests.support.rest.store import CANCELLED, COMPLETED, FAILED, QUEUED, RUNNING
from tests.support.waiting import DEADLINE

LIST, DETAILS = "PATCH /jobs/occurrences", "GET /jobs/occurrences/occurrence"
CANCEL = "POST /jobs/occurrences/cancel"

both_clients = pytest.mark.parametrize("client_class", [Client, AsyncClient])
pytestmark = pytest.mark.parametrize("version", [MAY])


@pytest.fixture
def start(api, client):
    """`start(n)` adds runs straight to the store, which is quicker than sending them."""
    job = api.store.jobs[api.store.occurrences.pop(client.dispatch("MailJob").id)["jobId"]]
    return lambda count: [api.store.start(job, "{}", None)["id"] for _ in range(count)]


@pytest.fixture
def batch_of(client):
    return lambda ids: client.get_batch(ids, "MailJob")


@pytest.fixture
def requests_for(api):
    """`requests_for(batch, counts)` checks the batch's counts, and says what they cost."""

    def requests_for(batch, counts):
        api.calls.clear()
        assert batch.counts() == counts
        return len(api.calls)

    return requests_for


def rows_of(api, batch):
    return [api.store.occurrences[run.id] for run in batch.runs]


@both_clients
def test_results_come_in_the_items_order_with_their_type_and_are_fetched_once(api, client):
    batch = client.dispatch_many(JobRef("MailJob", data=int, result=str), range(20))
    *done, failed, running, queued = rows_of(api, batch)
    for row in done:
        api.store.end(row["id"], COMPLETED, result=row["jobData"])
    api.store.end(failed["id"], FAILED, exception="No such mailbox")
    running["status"] = RUNNING

    with pytest.raises(TimeoutError, match="ended: 1 QUEUED, 1 RUNNING, 17 COMPLETED, 1 FAILED"):
        batch.wait(0)
    api.store.end(running["id"], COMPLETED, result="18")
    api.store.end(queued["id"], CANCELLED)
    api.spoil(LIST, (503, ""), times=4)
    results = batch.wait(DEADLINE)

    assert [each.result for each in results] == [*map(str, range(17)), None, "18", None]
    assert (results[17].status, results[17].error) == (Status.FAILED, "No such mailbox")
    fetched = Counter(call.fields["occurrenceId"] for call in api.calls if call.route == DETAILS)
    assert {fetched[row["id"]] for row in [*done, failed]} == {1}
    api.calls.clear()
    assert (batch.wait(0), batch.counts()[Status.COMPLETED], api.calls) == (results, 18, [])


def test_a_poll_of_a_thousand_runs_takes_a_few_requests(api, start, batch_of, requests_for):
    api.store.clock_lead = timedelta(hours=-3)
    start(1000)
    ids = start(1000)
    start(1000)
    batch = batch_of(ids)

    assert requests_for(batch, {Status.QUEUED: 1000}) == 6
    assert requests_for(batch, {Status.QUEUED: 1000}) == 5
    for run_id in ids[:900]:
        api.store.end(run_id, COMPLETED)
    assert requests_for(batch, {Status.QUEUED: 100, Status.COMPLETED: 900}) == 5
    assert requests_for(batch, {Status.QUEUED: 100, Status.COMPLETED: 900}) == 1


@pytest.mark.parametrize(
    ("dropped", "runs", "between", "after", "first", "later"),
    [
        ("", 100, 9, 1000, 12, 6),
        ("", 20, 210, 0, 24, 24),
        ("jobId", 100, 9, 1000, 12, 6),
        ("createdAt", 400, 0, 0, 5, 4),
        ("jobId createdAt", 400, 0, 1000, 9, 8),
        ("jobId createdAt", 40, 0, 2000, 45, 45),
    ],
)
def test_other_callers_and_dropped_filters_cost_at_worst_about_a_request_a_run(
    api, start, batch_of, requests_for, dropped, runs, between, after, first, later
):
    ids = [start(1 + between)[0] for _ in range(runs)]
    start(after)
    api.store.dropped_criteria = set(dropped.split())
    batch = batch_of(ids)

    assert requests_for(batch, {Status.QUEUED: runs}) <= first
    for run_id in ids[::2]:
        api.store.occurrences[run_id]["status"] = RUNNING
    assert requests_for(batch, {Status.QUEUED: runs / 2, Status.RUNNING: runs / 2}) <= later


@pytest.mark.parametrize("step", [0, -1], ids=["one time for all", "times against the ids"])
def test_the_order_of_ids_need_not_be_that_of_times(api, start, batch_of, requests_for, step):
    ids, now = start(300), api.store.now()
    for number, run_id in enumerate(ids):
        moment = now + timedelta(microseconds=step * (number % 8) - step * (number // 8 * 8))
        api.store.occurrences[run_id]["createdAt"] = api.store.stamp(moment)
    batch = batch_of(ids)

    assert requests_for(batch, {Status.QUEUED: 300}) <= 20
    assert requests_for(batch, {Status.QUEUED: 300}) <= 10


def test_a_restarts_verdicts_are_read_once(api, start, batch_of, requests_for):
    ids = start(250)
    batch = batch_of(ids)
    api.store.clock_lead += timedelta(minutes=3)
    api.store.restart()

    assert requests_for(batch, {Status.UNKNOWN: 250}) <= 252
    assert requests_for(batch, {Status.UNKNOWN: 250}) == 2
    api.store.end(ids[0], COMPLETED)
    api.store.end(ids[1], FAILED)
    api.store.end(ids[2], FAILED, exception="No duration")["durationMs"] = None
    with pytest.raises(TimeoutError, match="1 COMPLETED, 2 FAILED, 247 UNKNOWN"):
        batch.wait(0)


def test_deleted_runs_and_a_replaced_definition_spare_the_other_results(api, client):
    def delete_the_definition(route):
        if route == "POST /jobs/job/trigger" and len(api.store.occurrences) >= 10 and not lost:
            with api.lock:
                if not lost:
                    lost.extend(api.store.occurrences)
                    api.store.end(lost[-1], COMPLETED)
                    job_endpoints.delete(api.store, {"jobId": next(iter(api.store.jobs))})

    lost = []
    api.before_each_call = delete_the_definition
    batch = client.dispatch_many("MailJob", range(40))
    assert batch.counts() == {Status.UNKNOWN: len(lost), Status.QUEUED: 40 - len(lost)}
    lost.append(api.store.occurrences.popitem()[0])
    for row in api.store.occurrences.values():
        api.store.end(row["id"], COMPLETED, result=row["jobData"])

    for index, (run, outcome) in enumerate(zip(batch.runs, batch.wait(DEADLINE), strict=True)):
        deleted = (Status.UNKNOWN, None, f"The run {run.id} has been deleted.")
        expected = deleted if run.id in lost else (Status.COMPLETED, index, None)
        assert (outcome.status, outcome.result, outcome.error) == expected


def test_no_request_starts_after_the_deadline(api, start, batch_of, monkeypatch):
    ids = start(100)
    for run_id in ids:
        api.store.end(run_id, COMPLETED, result=json.dumps(run_id))
    batch = batch_of(ids)
    api.calls.clear()
    with monkeypatch.context() as patch:
        patch.setattr(tracker, "time", type("Clock", (), {"monotonic": lambda: len(api.calls)}))
        patch.setattr(tracker, "_SHORTEST_POLL", 20)
        patch.setattr("milvaion_worker.client.polling.time", tracker.time)
        with pytest.raises(TimeoutError, match=r"100 COMPLETED\), but not all results"):
            batch.wait(0)

    assert len(api.calls) < 30
    assert [each.result for each in batch.wait(DEADLINE)] == ids
    assert api.count(DETAILS) == 100


@both_clients
def test_cancel_stops_what_runs_and_admits_to_the_rest(api, client):
    batch = client.dispatch_many("MailJob", range(60))
    done, *rows = rows_of(api, batch)
    api.store.end(done["id"], COMPLETED)
    for row in rows[:10]:
        row["status"] = RUNNING
    next_in_queue = iter(rows[10:15])
    api.store.signal_cancel = lambda _: next(next_in_queue, {}).update(status=RUNNING)

    with pytest.raises(RefusedError, match=r"60 runs, 15 are cancelled.*still run: 44 QUEUED"):
        batch.cancel()

    assert [row["status"] for row in rows] == [CANCELLED] * 15 + [QUEUED] * 44
    assert api.count(CANCEL) <= 15 + 8
    for row in rows[15:]:
        row["status"] = RUNNING
    assert batch.cancel() is False
    assert batch.counts() == {Status.COMPLETED: 1, Status.CANCELLED: 59}


def test_cancel_is_true_once_all_runs_are_cancelled(api, client):
    batch = client.dispatch_many("MailJob", range(3))
    for row in rows_of(api, batch):
        row["status"] = RUNNING

    assert batch.cancel() is True
    assert {outcome.status for outcome in batch.wait(0)} == {Status.CANCELLED}


@both_clients
def test_a_result_that_does_not_fit_costs_only_itself(api, client, start):
    ids = start(2)
    for run_id, result in zip(ids, ("1.5", "2"), strict=True):
        api.store.end(run_id, COMPLETED, result=result)

    unfit, fit, again = client.get_batch([*ids, ids[1]], JobRef("MailJob", result=int)).wait(
        DEADLINE
    )

    assert (unfit.result, fit.result, again.result) == (None, 2, 2)
    assert "does not have the type" in unfit.error


def test_one_id_is_no_list_of_ids(client, start):
    with pytest.raises(InvalidRequestError, match="run_ids must be a list"):
        client.get_batch(start(1)[0], "MailJob")
