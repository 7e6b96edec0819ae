"""Sending a batch: what is checked first, and what is known when the sending is cut short."""

import asyncio
import contextlib
import contextvars
import copy
import dataclasses
import itertools
import json
import pickle
import signal
import threading

import pytest

from milvaion_worker import (
    AsyncClient,
    BatchDispatchError,
    Client,
    InvalidRequestError,
    JobAborted,
    JobRef,
    OutcomeUnknownError,
    RefusedError,
    Status,
    UnavailableError,
)
from milvaion_worker.client.concurrency import MOST_IN_FLIGHT, for_each
from milvaion_worker.jobs.running.coroutines import complete
from tests.support.rest import LATE
from tests.support.waiting import DEADLINE

TRIGGER = "POST /jobs/job/trigger"

both_clients = pytest.mark.parametrize("client_class", [Client, AsyncClient])
pytestmark = pytest.mark.parametrize("version", [LATE])


@dataclasses.dataclass
class Mail:
    to: str


def data_of(api, runs):
    return [json.loads(api.store.occurrences[run.id]["jobData"]) for run in runs]


def all_data(api):
    return sorted(json.loads(row["jobData"]) for row in api.store.occurrences.values())


def at_trigger(api, number, action):
    """Call `action` when the trigger with this number arrives. The first has number 0."""
    numbers = itertools.count()
    api.before_each_call = lambda route: route == TRIGGER and next(numbers) == number and action()


@both_clients
def test_items_are_sent_several_at_once_and_keep_their_order(api, client):
    numbers, all_in_flight = itertools.count(), threading.Barrier(MOST_IN_FLIGHT, timeout=DEADLINE)
    api.before_each_call = lambda route: route == TRIGGER and next(numbers) and all_in_flight.wait()
    count = 1 + 4 * MOST_IN_FLIGHT

    batch = client.dispatch_many("MailJob", iter(range(count)))

    assert data_of(api, batch.runs) == list(range(count))
    assert len({call.client_port for call in api.calls}) == MOST_IN_FLIGHT
    assert len(api.store.jobs) == 1


def test_a_batch_has_one_span_and_each_item_has_the_options(api, client):
    spans = []

    @contextlib.contextmanager
    def tracer(name):
        spans.append(name)
        yield {"traceparent": "00-abc"}

    client._backend.tracer = tracer
    items = [{"to": "ada"}, {"to": "{{secret:smtp}}"}]

    client.dispatch_many("MailJob", items, expires=60, max_attempts=2, allow_secret_references=True)

    first, second = (json.loads(row["jobData"]) for row in api.store.occurrences.values())
    assert spans == ["MailJob"]
    assert len(first["__milvaion__"]) == len(second["__milvaion__"]) == 3
    assert second["to"] == "hunter2"


@both_clients
def test_an_empty_batch_needs_no_request(api, client):
    batch = client.dispatch_many("MailJob", [])

    assert (batch.runs, batch.counts(), batch.wait(0), batch.cancel()) == ([], {}, [], True)
    assert api.calls == []


def test_nothing_is_sent_unless_all_is_fit_to_send(api, client):
    mail = JobRef("MailJob", data=Mail)
    for job, items, options, problem in [
        (mail, [Mail("ada"), {"to": "bob"}, {"too": "eve"}], {}, "index 2.*does not fit MailJob"),
        ("MailJob", [1, float("nan")], {}, "index 1.*NaN"),
        ("MailJob", ["{{secret:smtp}}"], {}, "index 0.*allow_secret_references"),
        ("MailJob", [1], {"max_attempts": 0}, "^max_attempts cannot be 0"),
        ("MailJob", itertools.count(), {}, "at most 10,000 items"),
        *(("MailJob", one, {}, "must be a list") for one in ("a", b"a", {"a": 1}, Mail("a"), None)),
    ]:
        with pytest.raises(InvalidRequestError, match=problem):
            client.dispatch_many(job, items, **options)

    assert api.calls == []


@both_clients
def test_a_failure_tells_what_was_sent_so_that_the_rest_can_be_sent_once(api, client):
    at_trigger(api, 20, lambda: api.spoil(TRIGGER, takes_effect=True))

    with pytest.raises(BatchDispatchError, match=r"Unknown: 1 \(index \d+\).*twice") as caught:
        client.dispatch_many("MailJob", range(1000, 1300))

    error = caught.value
    assert isinstance(error.__cause__, OutcomeUnknownError)
    assert sorted([*error.sent, *error.unsent, *error.unknown]) == list(range(300))
    assert data_of(api, error.sent.values()) == [1000 + index for index in error.sent]
    assert list(error.sent.values()) == error.batch.runs
    assert len(error.unsent) > 200
    client.dispatch_many("MailJob", error.unsent.values())
    assert all_data(api) == list(range(1000, 1300))


@both_clients
def test_a_pickled_failure_has_the_ids_of_its_runs_and_a_copy_has_the_runs(api, client):
    at_trigger(api, 1, lambda: api.store.named("MailJob")[0].update(isActive=False))
    with pytest.raises(BatchDispatchError) as caught:
        client.dispatch_many("MailJob", ["ann", "bob"])
    error = caught.value

    restored = pickle.loads(pickle.dumps(error))

    assert str(restored) == str(error)
    assert vars(restored) == {
        "sent": {0: error.sent[0].id},
        "batch": None,
        "unsent": {1: "bob"},
        "unknown": {},
    }
    assert vars(pickle.loads(pickle.dumps(restored))) == vars(restored)
    assert client.get_batch(restored.sent.values(), "MailJob").counts() == {Status.QUEUED: 1}
    assert copy.copy(error).batch is error.batch


def test_the_runs_of_a_blocking_clients_error_block_too(api, client):
    at_trigger(api, 1, lambda: api.store.named("MailJob")[0].update(isActive=False))

    with pytest.raises(BatchDispatchError) as caught:
        client.dispatch_many("MailJob", range(50))

    error = caught.value
    assert "sent: 1 (index 0). Not sent: 49 (index 1-49). Unknown: none." in str(error)
    assert error.sent[0].status() is Status.QUEUED
    assert error.batch.counts() == {Status.QUEUED: 1}
    assert api.count(TRIGGER) <= 1 + MOST_IN_FLIGHT


@both_clients
@pytest.mark.parametrize(("cause", "requests"), [(UnavailableError, 3), (RefusedError, 2)])
def test_an_api_or_worker_that_is_down_costs_what_one_dispatch_does(api, client, cause, requests):
    if cause is UnavailableError:
        api.spoil("PATCH /jobs", (503, ""), times=100)
    api.store.workers.clear()

    with pytest.raises(BatchDispatchError, match="Items sent: none") as caught:
        client.dispatch_many("MailJob", range(100))

    assert isinstance(caught.value.__cause__, cause)
    assert (len(caught.value.unsent), len(api.calls)) == (100, requests)


@pytest.mark.parametrize("interruption", [KeyboardInterrupt(), JobAborted("cancelled")], ids=repr)
def test_an_interruption_leaves_no_thread_sending(api, client, interruption):
    numbers, interrupted = itertools.count(), threading.Event()

    def interrupt(*_):
        interrupted.set()
        raise interruption

    def hold(route):
        if route == TRIGGER and (number := next(numbers)):
            if number == MOST_IN_FLIGHT:
                signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
            interrupted.wait(DEADLINE)

    api.before_each_call = hold
    previous = signal.signal(signal.SIGUSR1, interrupt)
    try:
        with pytest.raises(type(interruption), match=r"sent: 9 \(index 0-8\). Not sent: 91"):
            client.dispatch_many("MailJob", range(100))
    finally:
        signal.signal(signal.SIGUSR1, previous)

    assert not [t for t in threading.enumerate() if t.name.startswith("milvaion-client")]
    assert all_data(api) == list(range(9))


def test_an_interruption_during_a_threads_start_waits_for_its_call(version, monkeypatch):
    begun, joined, start = threading.Event(), threading.Event(), threading.Thread.start
    join, ended = threading.Thread.join, []

    def interrupted_start(thread):
        start(thread)
        begun.wait(DEADLINE)
        raise KeyboardInterrupt

    async def call(item):
        begun.set()
        joined.wait(DEADLINE)
        ended.append(item)

    monkeypatch.setattr(threading.Thread, "start", interrupted_start)
    monkeypatch.setattr(threading.Thread, "join", lambda thread: joined.set() or join(thread))
    with pytest.raises(KeyboardInterrupt):
        complete(for_each(range(3), call, blocks=True))

    assert ended == [0]


def test_cancelling_the_task_leaves_no_task_sending(api):
    numbers, released = itertools.count(), threading.Event()

    async def send():
        loop, task = asyncio.get_running_loop(), asyncio.current_task()

        def hold(route):
            if route == TRIGGER and (number := next(numbers)):
                if number == MOST_IN_FLIGHT:
                    loop.call_soon_threadsafe(task.cancel)
                released.wait(DEADLINE)

        api.before_each_call = hold
        async with AsyncClient(**api.options, worker_id="shop") as client:
            with pytest.raises(asyncio.CancelledError, match=r"Unknown: 8 \(index 1-8\)"):
                await client.dispatch_many("MailJob", range(100))
        return asyncio.all_tasks() - {task}

    try:
        assert asyncio.run(send()) == set()
    finally:
        released.set()


def test_the_threads_see_the_callers_context_variables(version):
    variable, seen = contextvars.ContextVar("variable"), []
    variable.set("the caller's")

    async def look(_):
        seen.append(variable.get(None))

    complete(for_each(range(20), look, blocks=True))

    assert seen == ["the caller's"] * 20
