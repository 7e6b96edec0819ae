"""Real workers that sync a workflow and run its steps, under the model of the server's engine."""

import signal

import pytest

from milvaion_worker import Client, Status
from tests.support.jobs import succeed
from tests.support.rest import LATE, MAY
from tests.support.rest.wiring import wire
from tests.support.waiting import DEADLINE
from tests.workflows import shop

SYNCED = r"Milvaion has this app's 1 workflow(s)"


@pytest.fixture
def client(api, scheduler):
    wire(api, scheduler)
    with Client(**api.options, worker_id=scheduler.worker_id) as client:
        yield client


@pytest.mark.parametrize(("transport", "version"), [("rabbitmq", MAY), ("kafka", LATE)])
def test_a_worker_syncs_its_workflow_and_runs_each_branch(api, client, start_worker, worker):
    invoice = shop.declare_invoice(worker)
    start_worker(lambda worker: shop.declare_invoice(worker), **api.options).wait_for_output(SYNCED)

    runs = [client.trigger(invoice, shop.Order("ada", quantity)) for quantity in (1, 3, 1000)]
    small, large, absurd = (run.wait(DEADLINE) for run in runs)

    assert list(shop.statuses(small.steps).values()) == ["COMPLETED", "SKIPPED", "COMPLETED"]
    assert (large.status, large.steps["SendJob"].result) == (
        Status.COMPLETED,
        shop.Mail("ada", 12_000),
    )
    assert (absurd.failed_step, "Nobody orders that much" in absurd.error) == ("ReviewJob", True)
    assert len(api.store.named("/dispatch/")) == 3


@pytest.mark.parametrize("version", [LATE])
def test_a_secret_reaches_only_the_step_whose_constant_names_it(api, client, start_worker):
    def app(worker):
        worker.add_job("MailJob", lambda ctx, data: {"sent": data["key"] == "hunter2"})
        worker.add_job("FetchJob", lambda ctx: {"title": "{{secret:smtp}}"})
        flow = worker.workflow("flow", timeout=60)
        mail = flow.step("MailJob", {"key": "{{secret:smtp}}"}, allow_secret_references=True)
        flow.step("MailJob", {"key": flow.step("FetchJob", after=mail)["title"]}, name="leak")

    start_worker(app, **api.options).wait_for_output(SYNCED)

    outcome = client.trigger("flow").wait(DEADLINE)

    assert outcome.steps["MailJob"].result == {"sent": True}
    assert (outcome.failed_step, outcome.steps["leak"].status) == ("FetchJob", Status.SKIPPED)


def test_a_step_of_a_workflow_from_the_dashboard_may_return_a_reference(scheduler, start_worker):
    start_worker(lambda worker: worker.add_job("KeyJob", lambda ctx: {"key": "{{secret:smtp}}"}))

    step = scheduler.dispatch("KeyJob", executeAt="0001-01-01T00:00:00")

    assert step.wait_until_finished().status == Status.COMPLETED


@pytest.mark.parametrize("version", [MAY])
def test_a_cancel_stops_the_step_in_its_worker(api, client, start_worker, scheduler):
    def app(worker):
        worker.add_job("StuckJob", lambda ctx: signal.pause())
        worker.workflow("flow", timeout=600).step("StuckJob")

    (worker := start_worker(app, **api.options)).wait_for_output(SYNCED)
    run = client.trigger("flow")
    step = client.get_run(run.steps()["StuckJob"].run_id)
    scheduler.wait_until(lambda: step.status() is Status.RUNNING, "the step to start")

    assert run.cancel()

    assert run.wait(DEADLINE).status is step.wait(DEADLINE).status is Status.CANCELLED
    worker.stop()


@pytest.mark.parametrize("version", [LATE])
def test_jobs_run_while_the_workflows_cannot_be_synced(api, client, start_worker, scheduler):
    def app(worker):
        worker.add_job("MailJob", succeed)
        worker.workflow("flow", timeout=60).step("MailJob")

    api.accounts.denied = {"WorkflowManagement.Create"}
    start_worker(app).wait_for_output("1 workflow(s) are declared, and this instance cannot")
    (worker := start_worker(app, **api.options)).wait_for_output("The workflows are not synced yet")
    assert client.dispatch("MailJob").wait(DEADLINE).status is Status.COMPLETED

    api.accounts.denied = set()

    worker.wait_for_output(SYNCED)


@pytest.mark.parametrize("version", [LATE])
def test_an_app_without_workflows_asks_nothing_about_them(api, client, start_worker):
    worker = start_worker(lambda worker: worker.add_job("MailJob", succeed), **api.options)
    worker.wait_for_output("Milvaion has this app's jobs")
    worker.stop()

    assert [call.route for call in api.calls if "workflow" in call.route] == []
