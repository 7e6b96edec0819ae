"""One suite for every client and scheduler.

The stand-in for Milvaion reaches a real worker through RabbitMQ, and `dev` is a real process.
"""

import dataclasses
import uuid
from datetime import timedelta

import pytest

from milvaion_worker import (
    AsyncClient,
    Client,
    InvalidRequestError,
    JobRef,
    NotFoundError,
    RefusedError,
    Status,
)
from milvaion_worker.testing import LocalScheduler
from tests.support.jobs import fail, hang
from tests.support.messages import Kind
from tests.support.rest import LATE, MAY
from tests.support.waiting import DEADLINE

DEV = "dev"

pytestmark = pytest.mark.parametrize(
    ("kind", "version"),
    [
        pytest.param("Client", MAY, marks=pytest.mark.late_broker),
        pytest.param("AsyncClient", LATE, marks=pytest.mark.late_broker),
        pytest.param("Client", LATE, marks=[pytest.mark.late_broker, pytest.mark.slow]),
        pytest.param("AsyncClient", MAY, marks=[pytest.mark.late_broker, pytest.mark.slow]),
        ("Client", DEV),
        pytest.param("AsyncClient", DEV, marks=pytest.mark.slow),
        ("LocalScheduler", None),
        ("async_client", None),
    ],
)


@dataclasses.dataclass
class Email:
    to: str


def app(worker):
    @worker.job("EchoJob")
    def echo(ctx):
        ctx.log("first", data={"n": 1})
        return {"data": ctx.data, "raw": ctx.raw_data}

    @worker.job("ImportJob")
    def import_rows(ctx):
        ctx.progress(3, 8, "orders")
        hang(ctx)

    worker.add_job("ParrotJob", lambda ctx: ctx.data)
    worker.add_job("BadJob", fail, max_retries=1, backoff=0)
    worker.add_job("HangJob", hang)
    worker.add_job("SlowJob", hang, execution_timeout=0.05)


@pytest.fixture
def client_class(kind):
    return AsyncClient if kind == "AsyncClient" else Client


@pytest.fixture
def client(request, kind, version, worker, awaited):
    if version == DEV:
        yield request.getfixturevalue("connect_to_dev")(app)
    elif kind.endswith("Client"):
        scheduler = request.getfixturevalue("scheduler")
        live_client = request.getfixturevalue("live_client")
        request.getfixturevalue("start_worker")(app)
        scheduler.wait_for(Kind.REGISTRATION)
        yield live_client
    else:
        app(worker)
        with LocalScheduler(worker) as local:
            yield local if kind == "LocalScheduler" else awaited(local.async_client)


def attempts_of(run):
    return [line.message for line in run.logs()].count("ran")


def test_a_dispatch_runs_with_its_data_and_can_be_found_again(client, waiter):
    run = client.dispatch("EchoJob", Email(to="zoë@example.com"))

    outcome = client.get_run(run.id.upper()).wait(timedelta(seconds=DEADLINE))

    assert (outcome.status, outcome.error) == (Status.COMPLETED, None)
    assert outcome.result["data"] == {"to": "zoë@example.com"}
    assert run.status() is Status.COMPLETED
    (line,) = waiter.until(lambda: [x for x in run.logs() if x.message == "first"], "the log")
    assert (line.level, line.data) == ("Information", {"n": 1})
    assert run.cancel() is False
    assert client.dispatch("echojob").wait(DEADLINE).result == {"data": None, "raw": None}


def test_only_the_stock_result_reads_as_none(client):
    for result in (None, "Job export-42 completed successfully"):
        assert client.dispatch("parrotjob", result).wait(DEADLINE).result == result


def test_wait_returns_every_outcome_and_stats_count_them(client, waiter):
    good, bad, slow, hung = map(client.dispatch, ("EchoJob", "BadJob", "SlowJob", "HangJob"))
    waiter.until(lambda: hung.status() is Status.RUNNING, "the job to start")
    with pytest.raises(TimeoutError, match="still RUNNING"):
        hung.wait(0.05)

    assert hung.cancel() is True

    outcomes = [run.wait(DEADLINE) for run in (good, bad, slow, hung)]
    assert [o.status.name for o in outcomes] == ["COMPLETED", "FAILED", "TIMED_OUT", "CANCELLED"]
    assert "no such mailbox" in outcomes[1].error
    assert [outcome.result for outcome in outcomes[1:]] == [None] * 3
    waiter.until(lambda: client.stats().dead, "the dead letter")
    assert dataclasses.astuple(client.stats()) == (0, 0, 1, 1, 1, 1, 1)


def test_max_attempts_replaces_the_jobs_retries_and_is_hidden_from_it(client, waiter):
    for attempts in (1, 3):
        run = client.dispatch("BadJob", {"n": 1}, max_attempts=attempts)
        assert f"Max retries ({attempts - 1}) exceeded" in run.wait(DEADLINE).error
        waiter.until(lambda run=run, n=attempts: attempts_of(run) == n, "each attempt's log")

    for data, raw in (({"n": 1}, '{"n": 1}'), ({}, "{}"), ([1], "[1]"), (None, None)):
        outcome = client.dispatch("EchoJob", data, max_attempts=2).wait(DEADLINE)
        assert outcome.result == {"data": data, "raw": raw}


def test_a_duplicate_stands_for_its_original_until_that_is_cancelled_or_has_failed(client, waiter):
    parrot = JobRef("ParrotJob", result=Email)
    first = client.dispatch(parrot, Email("ada"), idempotency_key=42)
    first.wait(DEADLINE)
    second = client.dispatch("parrotjob", Email("bob"), idempotency_key="42")

    outcome = client.get_run(second.id, parrot).wait(DEADLINE)

    assert (outcome.result, outcome.duplicate_of) == (Email("ada"), first.id)
    both = client.get_batch([second.id, first.id], parrot).wait(DEADLINE)
    assert (both, [each.duplicate_of for each in both]) == ([outcome] * 2, [first.id, None])

    original = client.dispatch("ImportJob", idempotency_key=42)
    assert waiter.until(original.progress, "the progress") == (3, 8, "orders")
    duplicate = client.dispatch("ImportJob", idempotency_key=42)
    waiter.until(lambda: original.id in str(duplicate.logs()), "the duplicate's note")
    waiter.until(duplicate.progress, "the original's progress")
    assert (duplicate.status(), first.progress()) == (Status.RUNNING, None)
    assert duplicate.cancel() is True
    successor = client.dispatch("ImportJob", idempotency_key=42)
    waiter.until(lambda: "started" in str(successor.logs()), "the next run to start")
    assert (original.wait(DEADLINE).status, successor.cancel()) == (Status.CANCELLED, True)

    for _ in range(2):
        failure = client.dispatch("BadJob", idempotency_key=42).wait(DEADLINE)
        assert ("Max retries (1)" in failure.error, failure.duplicate_of) == (True, None)


def test_a_delayed_run_waits_and_can_be_found_and_cancelled(client):
    run = client.dispatch("EchoJob", delay=timedelta(minutes=20))
    found = client.get_run(run.id)
    assert (found.status(), found.logs()) == (Status.QUEUED, [])

    assert found.cancel() is True

    assert run.wait(DEADLINE).status is Status.CANCELLED
    assert found.status() is Status.CANCELLED


def test_a_dead_job_can_be_read_retried_once_and_resolved(client, waiter):
    first = client.dispatch("BadJob", {"n": 1}, max_attempts=1)
    (dead,) = waiter.until(client.dead_jobs, "the dead job")
    assert (dead.job_name, dead.occurrence_id, dead.data) == ("BadJob", first.id, {"n": 1})
    assert "no such mailbox" in dead.error

    second = client.retry_dead_job(dead.id)

    assert "Max retries (0)" in second.wait(DEADLINE).error
    assert client.get_dead_job(dead.id).resolved
    with pytest.raises(RefusedError, match="already retried"):
        client.retry_dead_job(dead.id)
    (again,) = waiter.until(client.dead_jobs, "the second dead job")
    assert again.occurrence_id == second.id
    client.resolve_dead_job(again.id, "Known")
    assert (client.dead_jobs(), client.stats().dead) == ([], 0)


def test_a_wrong_call_is_refused_and_nothing_runs(client):
    with pytest.raises(InvalidRequestError, match="Did you mean 'EchoJob'"):
        client.dispatch("EchoJbo")
    with pytest.raises(InvalidRequestError, match="allow_secret_references"):
        client.dispatch("EchoJob", {"name": "{{secret:smtp}}"})
    for options in ({"delay": -1}, {"delay": timedelta(days=365)}, {"max_attempts": 0}):
        with pytest.raises(InvalidRequestError, match=next(iter(options))):
            client.dispatch("EchoJob", **options)
    with pytest.raises(InvalidRequestError, match="note"):
        client.resolve_dead_job(uuid.uuid4(), "\ud800")
    for call in (client.get_run, client.retry_dead_job, client.resolve_dead_job):
        for unknown in (uuid.uuid4(), uuid.UUID(int=0), "41"):
            with pytest.raises(NotFoundError, match="There is no"):
                call(unknown)

    assert not any(dataclasses.astuple(client.stats()))
