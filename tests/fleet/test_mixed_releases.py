"""During a rolling deploy, workers of the first release share a fleet with those of this code."""

import asyncio
import json
import os
import signal

import pytest

import milvaion_worker
from milvaion_worker import Client
from milvaion_worker.jobs.data.dispatch_data import dispatch_data
from milvaion_worker.protocol.payload import RunOptions
from tests.support import releases
from tests.support.jobs import succeed, wait_at
from tests.support.messages import Status
from tests.support.rest import MAY
from tests.support.rest.wiring import wire
from tests.support.waiting import DEADLINE
from tests.support.waits import waiting_app
from tests.support.workers import PROJECT


@pytest.fixture(scope="session")
def first_release(sandbox):
    return releases.extract_first_release(sandbox) or pytest.skip(releases.WITHOUT_FIRST_RELEASE)


@pytest.fixture
def start_release(first_release, start_worker):
    def start(release, app, **options):
        def telling_app(worker):
            print(f"Imported {milvaion_worker.__file__}", flush=True)
            app(worker)

        old = {"PYTHONPATH": f"{first_release}{os.pathsep}{PROJECT}"}
        worker = start_worker(telling_app, env=old if release == "old" else None, **options)
        assert (f"Imported {first_release}" in worker.output) is (release == "old")
        return worker

    return start


@pytest.mark.parametrize(("first_is", "second_is"), [("old", "new"), ("new", "old")])
def test_a_release_runs_the_waiting_retry_that_the_other_has_left(
    start_release, scheduler, first_is, second_is
):
    app = waiting_app(6, hops=False)
    first = start_release(first_is, app)
    occurrence = scheduler.dispatch("RetryJob")
    first.wait_for_output("runs again in")

    first.stop()
    start_release(second_is, app)

    assert occurrence.wait_until_finished().result == "retry 1"
    assert occurrence.seconds_between_starts >= 6


@pytest.mark.parametrize(("owner_is", "other_is"), [("old", "new"), ("new", "old")])
def test_a_redelivery_waits_for_another_releases_claim_and_is_dropped_at_its_mark_of_done(
    start_release, scheduler, link, claims, runs, gate, owner_is, other_is
):
    def app(worker):
        worker.add_job("ExportJob", runs.noting(wait_at(gate)))

    owner = start_release(owner_is, app, **link.options)
    occurrence = scheduler.dispatch("ExportJob")
    occurrence.wait_for_log("started")
    claims.wait_for(occurrence)
    link.go_down(owner)
    other = start_release(other_is, app)

    claims.wait_until_held_back(occurrence)
    assert runs.count(occurrence) == 1

    owner.send_signal(signal.SIGTERM)  # So that the message stays with the other.
    owner.wait_for_output("Stopping")
    link.proxy.restore()
    gate.open()
    other.wait_for_output(f"{occurrence.id}: dropped a redelivery")
    assert owner.wait_for_exit() == 0
    other.stop()
    assert claims.of(occurrence) == [{b"owner": b"done"}]
    assert [status["status"] for status in occurrence.final_statuses] == [Status.COMPLETED]
    assert (runs.count(occurrence), scheduler.count_queued("ExportJob")) == (1, 0)


@pytest.mark.parametrize("transport", ["rabbitmq"])
def test_the_first_release_ignores_an_expiry_a_trace_and_a_key_and_keeps_to_max_attempts(
    start_release, scheduler
):
    def app(worker):
        @worker.job("EchoJob", max_retries=3, base_retry_delay=0)
        def echo(ctx):
            ctx.log(json.dumps([ctx.data, ctx.raw_data]))
            raise ValueError

    start_release("old", app)
    trace = {"traceparent": "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"}
    options = RunOptions(expires_at=1e9, trace=trace, idempotency_key="order-7")
    sent = [
        (data, attempts, dispatch_data(data, options._replace(max_attempts=attempts)))
        for data in ({"to": "ada", "data": 1}, {}, [1, 2], "text", 0, None)
        for attempts in (2, None)
    ]

    occurrences = [scheduler.dispatch("EchoJob", jobData=text) for _, _, text in sent]

    for (data, attempts, text), occurrence in zip(sent, occurrences, strict=True):
        assert "expiresAt" in text
        assert "traceparent" in text
        assert "order-7" in text
        assert occurrence.wait_until_finished().status is Status.FAILED
        seen = [json.loads(log["message"]) for log in occurrence.logs if log["message"][0] == "["]
        assert seen == [[data, None if data is None else json.dumps(data)]] * (attempts or 4)


@pytest.mark.parametrize("transport", ["rabbitmq"])
def test_a_killed_old_instance_is_retired_although_another_removes_its_entry(
    start_release, scheduler
):
    def app(worker):
        worker.add_job("MailJob", succeed)

    def capacity_by(worker):
        own = (
            r for r in reversed(scheduler.registrations) if r["instanceId"] == worker.instance_id
        )
        return next((registration["maxParallelJobs"] for registration in own), None)

    killed = start_release("old", app, claim_timeout=3)
    # It renews so often that it is all but sure to remove the lapsed entry first.
    old = start_release("old", app, claim_timeout=0.15)
    new = start_release("new", app, claim_timeout=0.6)
    scheduler.wait_until(lambda: capacity_by(old) == capacity_by(new) == 12, "both to count all")

    killed.send_signal(signal.SIGKILL)

    new.wait_for_output(f"{killed.instance_id} has not renewed its lease")
    scheduler.wait_until(lambda: capacity_by(old) == capacity_by(new) == 8, "both to count two")
    scheduler.catch_up()
    assert killed.instance_id not in scheduler.registry.instances


@pytest.mark.parametrize("version", [MAY])
def test_the_old_release_runs_the_steps_of_a_workflow_that_the_new_has_synced(
    start_release, scheduler, api
):
    def old_app(worker):
        worker.add_job("CountJob", lambda ctx, data: {"n": data["n"] + 1})

    def new_app(worker):
        old_app(worker)
        flow = worker.workflow("count", input=dict[str, int], timeout=60)
        first = flow.step("CountJob", flow.input, name="first")
        flow.step("CountJob", {"n": first["n"]}, name="second")

    wire(api, scheduler)
    start_release("old", old_app)
    (new := start_release("new", new_app, **api.options)).wait_for_output("app's 1 workflow")
    new.stop()

    with Client(**api.options, worker_id=scheduler.worker_id) as client:
        outcome = client.trigger("count", {"n": 1}).wait(DEADLINE)

    assert outcome.steps["second"].result == {"n": 3}


def test_the_first_release_runs_the_jobs_that_have_lost_a_shared_process(start_release, scheduler):
    def new_app(worker):
        @worker.job("CallJob", concurrency_per_process=10, max_retries=0)
        async def call(ctx):
            ctx.log("started", data={"pid": os.getpid()})
            await asyncio.Future()

    def old_app(worker):
        @worker.job("CallJob", max_retries=0)
        def call(ctx):
            return f"retry {ctx.retry_count}, among {ctx.headers['x-concurrency-per-process']}"

    new = start_release("new", new_app)
    occurrences = [scheduler.dispatch("CallJob") for _ in range(4)]
    (pid,) = {each.wait_for_log("started")["data"]["pid"] for each in occurrences}
    new.send_signal(signal.SIGTERM)  # So that it does not take the jobs again.
    new.wait_for_output("Stopping")

    os.kill(pid, signal.SIGKILL)
    assert new.wait_for_exit() == 0
    start_release("old", old_app)

    assert [each.wait_until_finished().result for each in occurrences] == ["retry 0, among 2"] * 4
