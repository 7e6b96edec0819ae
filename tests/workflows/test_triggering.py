"""Starting a run on the server, and what its outcome means."""

import asyncio
import json
import math
import uuid
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Annotated

import pydantic
import pytest

from milvaion_worker import (
    AsyncClient,
    Client,
    InvalidRequestError,
    NotFoundError,
    OutcomeUnknownError,
    Status,
)
from milvaion_worker.jobs.data.dispatch_data import JsonText
from tests.support.rest import workflow_engine as engine
from tests.support.rest.store import CANCELLED, FAILED, TIMED_OUT
from tests.workflows import shop

ORDER = shop.Order("ada@example.com")
PRICE, MAIL = '{"Cents": 500}', '{"to": "ada", "cents": 500}'
TRIGGER = "POST /workflows/workflow/trigger"


@pytest.fixture
def invoice(replica):
    (deployed := replica()).sync()
    return deployed.workflow


def occurrence_of(api, job_name):
    (found,) = (row["id"] for row in api.store.occurrences.values() if row["jobName"] == job_name)
    return found


def test_an_if_without_its_branch_completes_with_typed_results(api, client, invoice, play):
    run = client.trigger(invoice, ORDER)
    assert run.status() is Status.QUEUED
    received = play(PriceJob=PRICE)
    assert run.status() is Status.RUNNING
    assert list(shop.statuses(run.steps()).values()) == ["COMPLETED", "SKIPPED", "RUNNING"]
    with pytest.raises(TimeoutError, match="of invoice is still RUNNING"):
        run.wait(0)
    received |= play(SendJob=MAIL)

    outcome = run.wait()

    assert api.store.workflow_runs[run.id].status == engine.PARTIALLY_COMPLETED
    assert (run.status(), outcome.status) == (Status.COMPLETED, Status.COMPLETED)
    assert (outcome.error, outcome.failed_step, outcome.steps["ReviewJob"].error) == (None,) * 3
    assert [s.result for s in outcome.steps.values()] == [
        shop.Price(500),
        None,
        shop.Mail("ada", 500),
    ]
    assert json.loads(received["SendJob"]) == {"to": "ada@example.com", "cents": 500}
    assert client.get_run(outcome.steps["SendJob"].run_id).job_name == "SendJob"
    assert not run.cancel()


def test_a_run_is_found_again_by_its_id_with_or_without_types(client, invoice, play, worker):
    run = client.trigger("INVOICE", {"email": "ada"})
    play(PriceJob=PRICE, SendJob="Job SendJob completed successfully")

    untyped, typed = client.get_workflow_run(run.id), client.get_workflow_run(run.id, invoice)

    assert run.workflow_name == untyped.workflow_name == "invoice"
    assert [step.result for step in untyped.wait().steps.values()] == [{"Cents": 500}, None, None]
    assert typed.wait().steps["PriceJob"].result == shop.Price(500)
    for arguments in ([uuid.uuid4()], ["nonsense"], [run.id, worker.workflow("other", timeout=1)]):
        with pytest.raises(NotFoundError):
            client.get_workflow_run(*arguments)


def test_the_async_client_does_the_same(api, invoice, play):
    async def use():
        async with AsyncClient(**api.options, worker_id="shop") as client:
            run = await client.trigger(invoice, ORDER)
            play(PriceJob=PRICE)
            found = await client.get_workflow_run(run.id, invoice)
            return await found.cancel(), await run.status(), await found.wait()

    is_cancelled, status, outcome = asyncio.run(use())

    assert (is_cancelled, status) == (True, Status.CANCELLED)
    assert outcome.steps["PriceJob"].result == shop.Price(500)


@pytest.mark.parametrize("ending", [FAILED, TIMED_OUT])
def test_a_failed_run_names_its_step_and_error(api, client, invoice, play, ending):
    run = client.trigger(invoice, ORDER)
    play(PriceJob='{"cents": 20000}')
    api.store.end(occurrence_of(api, "ReviewJob"), ending, exception="ValueError: no")
    play()

    outcome = run.wait()

    assert (outcome.status, outcome.failed_step) == (Status.FAILED, "ReviewJob")
    assert outcome.error == "The step ReviewJob failed: ValueError: no"
    assert list(shop.statuses(outcome.steps).values()) == ["COMPLETED", "FAILED", "SKIPPED"]


def test_a_timeout_is_told_from_a_cancel(api, client, invoice, play):
    late, cancelled = client.trigger(invoice, ORDER), client.trigger(invoice, ORDER)
    play(PriceJob=PRICE)
    assert cancelled.cancel()
    api.store.clock_lead = timedelta(minutes=31)
    play()

    assert (late.status(), cancelled.wait().status) == (Status.TIMED_OUT, Status.CANCELLED)
    assert late.wait().error == "The workflow timed out before these steps completed: SendJob."
    assert (late.cancel(), cancelled.cancel()) == (False, True)


def test_a_run_whose_last_step_was_cancelled_is_no_success(api, client, invoice, play):
    run = client.trigger(invoice, ORDER)
    play(PriceJob='{"cents": 20000}', ReviewJob=PRICE)
    api.store.end(occurrence_of(api, "SendJob"), CANCELLED)
    play()

    assert api.store.workflow_runs[run.id].status == engine.COMPLETED
    assert (run.status(), run.wait().error) == (
        Status.CANCELLED,
        "These steps were cancelled: SendJob.",
    )


def test_a_cancel_that_the_engine_undoes_is_sent_again(api, client, invoice, play):
    run = client.trigger(invoice, ORDER)
    client.trigger(invoice, ORDER)
    api.store.drops_filters = True
    stored = api.store.workflow_runs[run.id]

    def undo(_route):
        if api.count("POST /workflows/workflow/cancel") == 1:
            stored.status = engine.RUNNING

    api.before_each_call = undo

    assert run.cancel()
    assert stored.status == engine.RUN_CANCELLED


def test_a_cancel_that_was_undone_later_is_still_no_success(api, client, invoice, play):
    run = client.trigger(invoice, ORDER)
    run.cancel()
    stored = api.store.workflow_runs[run.id]
    stored.status = next(iter(stored.tasks.values()))["status"] = engine.PENDING
    play(PriceJob=PRICE)

    assert api.store.workflow_runs[run.id].status == engine.PARTIALLY_COMPLETED
    assert run.wait().status is Status.CANCELLED


def test_a_result_of_the_wrong_type_costs_only_that_result(client, invoice, play):
    run = client.trigger(invoice, ORDER)
    play(PriceJob=PRICE, SendJob='{"to": 5}')

    steps = run.wait().steps

    assert (steps["PriceJob"].result, steps["SendJob"].result) == (shop.Price(500), None)
    assert "does not have the type that SendJob declares" in steps["SendJob"].error


@pytest.mark.parametrize("drops_filters", [False, True])
def test_a_trigger_whose_answer_is_lost_finds_its_own_run(api, client, invoice, drops_filters):
    api.store.drops_filters = drops_filters
    earlier = client.trigger(invoice, ORDER)
    api.spoil(TRIGGER, takes_effect=True)

    run = client.trigger(invoice, ORDER)

    assert list(api.store.workflow_runs) == [earlier.id, run.id]
    assert earlier.status() is Status.QUEUED


@pytest.mark.parametrize("reply", [None, (502, "")])
def test_a_trigger_that_may_still_land_is_not_sent_again(api, client, invoice, reply):
    client.trigger(invoice, ORDER)
    api.spoil(TRIGGER, reply)

    with pytest.raises(OutcomeUnknownError, match="may have accepted the run") as caught:
        client.trigger(invoice, ORDER)

    _, lost = (call.fields for call in api.calls if call.route == TRIGGER)
    assert lost["reason"] in str(caught.value)


def test_a_trigger_that_meets_a_prune_goes_to_the_current_version(
    api, client, replica, invoice, caplog
):
    replica(limit=1).sync()
    old, new = api.store.workflows
    api.before_each_call = lambda route: route == TRIGGER and api.store.workflows.pop(old, None)

    runs = [client.trigger(invoice, ORDER) for _ in range(2)]

    assert api.calls[-1].fields["stepJobData"].keys() < {
        s["id"] for s in api.store.workflows[new]["steps"]
    }
    assert [api.store.workflow_runs[run.id].row["workflowId"] for run in runs] == [new, new]
    assert caplog.text.count("runs in its place") == 1


@pytest.mark.parametrize(
    ("given", "by_object", "by_name"),
    [
        (None, "missing required field `email`", "lacks `email`"),
        ({"email": "a", "quantiti": 2}, "Did you mean 'quantity'", "Did you mean 'quantity'"),
        ({"Email": "a", "EMAIL": "b"}, "Two keys", "Two keys"),
        ([1], "Expected `object`", "is an object"),
        ({"email": "{{secret:smtp}}"}, "The input holds", "The input holds"),
        (JsonText('{"email": "\\u007b{ SECRET:smtp}}"}'), "The input holds", "The input holds"),
    ],
)
def test_wrong_input_starts_nothing(api, client, invoice, given, by_object, by_name):
    for workflow, problem in ((invoice, by_object), ("invoice", by_name)):
        with pytest.raises(InvalidRequestError, match=problem):
            client.trigger(workflow, given)

    assert api.count(TRIGGER) == 0


def test_a_call_that_names_no_workflow_says_what_is_missing(api, client, invoice):
    with pytest.raises(InvalidRequestError, match=r"Did you mean 'invoice'.*needs api_url"):
        client.trigger("invoce")
    with pytest.raises(InvalidRequestError, match="started with dispatch"):
        client.trigger(shop.price_order)
    with Client(**api.options) as nameless, pytest.raises(InvalidRequestError, match="WORKER_ID"):
        nameless.trigger(invoice, ORDER)


class Customer(pydantic.BaseModel):
    tier: str = "plain"
    tags: list[str] = pydantic.Field(default_factory=list)


@dataclass
class Signup:
    amount: float
    customer: Customer | None = None
    id: uuid.UUID = field(default_factory=uuid.uuid4)


def test_a_caller_with_only_the_name_sends_defaults_digits_and_neighbours(replica, client, play):
    def declare(worker):
        worker.add_job("PriceJob", lambda ctx, data: None)
        flow = worker.workflow("signup", input=Signup, timeout=60)
        customer = {"fixed": 1, "tier": flow.input["customer"]["tier"]}
        data = {"id": flow.input["id"], "sum": flow.input["amount"], "customer": customer}
        flow.step("PriceJob", data | {"tags": flow.input["customer"]["tags"]})
        worker.workflow("plain", timeout=60).step("PriceJob")

    def sent(text):
        client.trigger("signup", JsonText(text))
        return play(PriceJob="")["PriceJob"]

    replica(declare).sync()

    assert sent('{"id": "a", "Amount": 19.90, "customer": {}}') == (
        '{"customer":{"fixed":1,"tier":"plain"},"id":"a","sum":19.90,"tags":[]}'
    )
    assert json.loads(sent('{"id": "a", "amount": 1}'))["customer"] == {"fixed": 1, "tier": None}
    with pytest.raises(InvalidRequestError, match="lacks `id`"):  # Each step would make its own.
        sent('{"amount": 1}')
    with pytest.raises(InvalidRequestError, match="takes no input"):
        client.trigger("plain", {"amount": 1})


class Odd(pydantic.BaseModel, populate_by_name=True):
    tags: Annotated[list[str], pydantic.BeforeValidator(lambda text: text.split(","))]
    unit_count: int = pydantic.Field(alias="n")
    dry_run: bool = pydantic.Field(False, exclude=True)
    limit: float = math.inf
    note: str = None


def test_the_input_goes_as_it_was_given_with_only_defaults_that_can_be_sent(replica, client, play):
    def declare(worker):
        worker.add_job("PriceJob", lambda ctx, data: None)
        flow = worker.workflow("odd", input=Odd, timeout=60)
        flow.step("PriceJob", flow.input)
        return flow

    (deployed := replica(declare)).sync()
    client.trigger(deployed.workflow, {"tags": "a,b", "unit_count": 3, "dry_run": True})

    assert json.loads(play(PriceJob="")["PriceJob"]) == {"tags": "a,b", "n": 3, "dry_run": True}
