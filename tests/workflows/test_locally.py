"""Workflows with no server: under `LocalScheduler`, `run_job` and `dev`."""

import asyncio
import signal

import pytest

from milvaion_worker import InvalidRequestError, JobRef, RetryAfter, Status
from milvaion_worker.jobs.workflows.compiler import compile_workflow
from milvaion_worker.local_scheduler.embedded import EmbeddedScheduler
from milvaion_worker.local_scheduler.messages import Registration
from milvaion_worker.local_scheduler.run_store import Retention
from milvaion_worker.testing import LocalScheduler, run_job
from tests.support.waiting import DEADLINE
from tests.workflows import shop


@pytest.mark.parametrize("isolated", [True, False])
def test_each_branch_runs_to_its_end(worker, isolated):
    invoice = shop.declare_invoice(worker)

    with LocalScheduler(worker, isolated=isolated) as scheduler:
        runs = [scheduler.trigger(invoice, shop.Order("ada", n)) for n in (1, 3, 1000)]
        scheduler.drain(DEADLINE)
        small, large, absurd = (run.wait(0) for run in runs)

    assert (small.status, large.status) == (Status.COMPLETED, Status.COMPLETED)
    assert small.steps["ReviewJob"].status is Status.SKIPPED
    assert large.steps[invoice._steps["SendJob"]].result == shop.Mail("ada", 12_000)
    assert (absurd.status, absurd.failed_step) == (Status.FAILED, "ReviewJob")
    assert "Nobody orders that much" in absurd.error


@pytest.fixture
def stuck(worker):
    """`stuck(timeout)` declares a step that never ends, its successor, and a delayed step."""

    def declare(timeout):
        worker.add_job("StuckJob", lambda ctx: signal.pause())
        worker.add_job("NextJob", lambda ctx: None)
        flow = worker.workflow("stuck", timeout=timeout)
        flow.step("NextJob", after=flow.step("StuckJob"))
        if timeout > 600:
            flow.step("NextJob", name="delayed", delay=600)
        return flow

    return declare


def test_a_cancel_stops_the_running_step_and_skips_the_rest(worker, stuck, waiter):
    flow = stuck(3600)
    with LocalScheduler(worker) as scheduler:
        run = scheduler.trigger(flow)
        step = scheduler.get_run(run.steps()["StuckJob"].run_id)
        waiter.until(lambda: step.status() is Status.RUNNING, "the step to start")
        assert list(shop.statuses(run.steps()).values()) == ["RUNNING", "QUEUED", "QUEUED"]

        assert scheduler.get_workflow_run(run.id).cancel()

        scheduler.drain(DEADLINE)
        assert run.status() is step.status() is Status.CANCELLED
        assert list(shop.statuses(run.steps()).values()) == ["CANCELLED", "SKIPPED", "SKIPPED"]


def test_the_timeout_ends_a_run_although_nobody_asks_about_it(worker, stuck):
    flow = stuck(1)
    with LocalScheduler(worker) as scheduler:
        run = scheduler.trigger(flow)

        scheduler.drain(DEADLINE)

        assert run.status() is Status.TIMED_OUT
        assert run.wait().error.endswith("StuckJob, NextJob.")


def test_delays_retries_and_reruns_can_be_skipped(worker):
    errors = [ConnectionError(), RetryAfter(600)]

    @worker.job("FlakyJob", backoff=600)
    def flaky(ctx):
        if errors:
            raise errors.pop(0)
        return "third time"

    worker.workflow("flaky", timeout="1h").step(flaky, delay="10m")

    with LocalScheduler(worker, isolated=False, skip_waits=True) as scheduler:
        assert scheduler.trigger("flaky").wait(DEADLINE).steps["FlakyJob"].result == "third time"


@pytest.mark.parametrize("has_stand_in", [False, True])
def test_another_workers_step_needs_a_stand_in(worker, has_stand_in):
    bill = JobRef("BillJob", result=shop.Price, worker_id="billing")
    shop.add_jobs(worker)
    flow = worker.workflow("billed", timeout=60)
    flow.step(shop.review_order, flow.step(bill))
    if has_stand_in:
        worker.add_job(bill, lambda ctx: shop.Price(7))

    with LocalScheduler(worker) as scheduler:
        outcome = scheduler.trigger(flow).wait(DEADLINE)

    if has_stand_in:
        assert outcome.steps["ReviewJob"].result == shop.Price(7)
    else:
        assert outcome.failed_step == "BillJob"
        assert "register a handler for its JobRef" in outcome.error


@pytest.mark.parametrize(
    "result",
    [
        {"note": "{{secret:pay}}"},
        {"deep": [{"{{ Secret :pay}}": 1}]},
        '{"note": "\\u007b\\u007bsecret:pay}}"}',
        pytest.param('{"note": "{{secret:pay}}", "n": ' + "1" * 5000 + "}", id="not for Python"),
    ],
)
def test_a_steps_result_cannot_hand_a_secret_reference_on(worker, result):
    worker.add_job("EchoJob", lambda ctx: result)
    worker.add_job("NextJob", lambda ctx, data: data)
    flow = worker.workflow("echo", timeout=60)
    flow.step("NextJob", {"note": flow.step("EchoJob")["note"]})

    with LocalScheduler(worker) as scheduler:
        outcome = scheduler.trigger(flow).wait(DEADLINE)
        alone = scheduler.dispatch("EchoJob").wait(DEADLINE)

    assert shop.statuses(outcome.steps) == {"EchoJob": "FAILED", "NextJob": "SKIPPED"}
    assert "its result holds {{secret:...}}" in outcome.error
    assert alone.status is Status.COMPLETED


@pytest.mark.parametrize(
    ("note", "arrives"),
    [('"\\ud83d"', "\ufffd"), ("1e99999999999999999999", None), ("[" * 70 + "]" * 70, None)],
)
def test_a_result_that_cannot_be_passed_on_as_it_is_holds_no_run_up(worker, note, arrives):
    worker.add_job("OddJob", lambda ctx: f'{{"note": {note}}}')
    worker.add_job("NextJob", lambda ctx, data: data)
    flow = worker.workflow("odd", timeout=600)
    flow.step("NextJob", {"note": flow.step("OddJob")["note"]})

    with LocalScheduler(worker, isolated=False) as scheduler:
        assert scheduler.trigger(flow).wait(DEADLINE).steps["NextJob"].result == {"note": arrives}


def test_a_job_triggers_a_workflow_through_its_client(worker):
    invoice = shop.declare_invoice(worker)
    worker.add_job("StartJob", lambda ctx: ctx.client.trigger(invoice, shop.Order("ada")).id)

    with LocalScheduler(worker) as scheduler:
        run_id = scheduler.dispatch("StartJob").wait(DEADLINE).result
        found = asyncio.run(scheduler.async_client.get_workflow_run(run_id))
        assert asyncio.run(found.wait(DEADLINE)).status is Status.COMPLETED

    assert run_job(worker, "StartJob").dispatched == [("PriceJob", {"email": "ada", "quantity": 1})]


def test_a_workflow_that_the_worker_lacks_is_refused(worker, make_worker):
    shop.add_jobs(worker)
    elsewhere = shop.declare_invoice(make_worker())

    with (
        LocalScheduler(worker) as scheduler,
        pytest.raises(InvalidRequestError, match="no workflow"),
    ):
        scheduler.trigger(elsewhere, shop.Order("ada"))


def test_a_cron_fires_the_workflow(worker, waiter):
    worker.add_job("TickJob", lambda ctx, data: data)
    worker.workflow("ticks", timeout=60, cron="* * * * * *").step("TickJob", {"n": 1})

    with LocalScheduler(worker) as scheduler:
        run, *_ = waiter.until(lambda: scheduler.runs("TickJob"), "the cron to fire")

        assert run.wait(DEADLINE).result == {"n": 1}


def test_a_run_is_forgotten_with_its_steps(worker):
    flow = worker.workflow("flow", timeout=60)
    flow.step("AnyJob")
    for name in "abc":
        flow.step("AnyJob", name=name)
    scheduler = EmbeddedScheduler(Retention(runs=2))
    scheduler.attach(Registration("shop", {}, [compile_workflow(flow)]))

    for _ in range(5):
        scheduler.fire_workflow("flow")
        for step in list(scheduler.store.unfinished.values()):
            scheduler.store.end(step, Status.COMPLETED)

    assert len(scheduler.engine.runs) == 1
