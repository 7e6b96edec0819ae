"""What becomes of the jobs of a worker that dies."""

import signal
import time

import pytest

from milvaion_worker import Defer, PermanentJobError
from tests.support.jobs import hang, succeed
from tests.support.kafka_broker import ON_FIRST
from tests.support.messages import Status

SHARED, SOLE = 1, 2


def kill(worker):
    """As a container's OOM kill does."""
    worker.send_signal(signal.SIGKILL)
    worker.wait_for_exit()


def wait_for_run(scheduler, runs, occurrence, number):
    scheduler.wait_until(lambda: runs.count(occurrence) >= number, f"run {number} of {occurrence}")


def test_a_dead_workers_job_runs_elsewhere_once_its_claim_has_lapsed(
    scheduler, start_worker, mortal, claims, runs
):
    def app(worker):
        worker.add_job("ExportJob", lambda ctx: hang(ctx) if runs.note(ctx) == 1 else "done")

    first = start_worker(app, **mortal)
    occurrence = scheduler.dispatch("ExportJob")
    wait_for_run(scheduler, runs, occurrence, 1)
    claims.wait_for(occurrence, risk=SHARED)
    kill(first)

    (claim,) = claims.of(occurrence)
    assert int(claim[b"until"]) / 1000 <= time.time() + mortal["claim_timeout"]
    start_worker(app)
    assert occurrence.wait_until_finished().status is Status.COMPLETED
    assert (runs.count(occurrence), occurrence.retries) == (2, [])


@pytest.mark.parametrize("way", ["workflow step", "deferred"])
def test_an_occurrence_id_that_comes_back_runs_also_when_that_message_is_redelivered(
    scheduler, start_worker, mortal, claims, runs, gate, way
):
    def app(worker):
        @worker.job("StepJob")
        def step(ctx):
            number = runs.note(ctx)
            if number == 1:
                gate.wait()
                raise Defer(0) if way == "deferred" else PermanentJobError("Not yet.")
            return hang(ctx) if number == 2 else "done"

    first = start_worker(app, job_heartbeat_interval=0.25, **mortal)
    occurrence = scheduler.dispatch("StepJob", job_id=ON_FIRST)
    occurrence.wait_for_job_heartbeats(9)  # Long enough to be remembered as done.
    gate.open()
    claims.wait_for(occurrence, owner="done")
    if way == "workflow step":
        scheduler.dispatch("StepJob", occurrence_id=occurrence.id, job_id=ON_FIRST)
    wait_for_run(scheduler, runs, occurrence, 2)

    kill(first)
    start_worker(app)

    scheduler.wait_until(lambda: occurrence.status is Status.COMPLETED, "the third run to end")
    assert runs.count(occurrence) == 3


@pytest.mark.parametrize("transport", ["rabbitmq"])
@pytest.mark.parametrize("stamp", [{}, {"timestamp": 4_000_000_000}], ids=["unstamped", "same"])
def test_a_step_that_comes_back_in_a_message_just_like_the_first_runs_too(
    scheduler, broker, start_worker, link, runs, gate, stamp
):
    """RabbitMQ's timestamps are whole seconds, and not every publisher sets one."""

    def app(worker):
        worker.add_job("MailJob", succeed)

        @worker.job("StepJob")
        def step(ctx):
            if runs.note(ctx) == 1:
                gate.wait()
                raise PermanentJobError("Not yet.")

    worker = start_worker(app, job_heartbeat_interval=0.25, **link.options)
    job_id = scheduler.dispatch("MailJob").wait_until_finished().job_id
    occurrence_id = "01a1c3f2-8b44-7e19-b5d2-6c0a9f3e7104"

    def dispatch():
        body = f'{{"id": "{job_id}", "jobNameInWorker": "StepJob"}}'
        key, headers = f"{scheduler.worker_id}.step.job", {"OccurrenceId": occurrence_id}
        occurrence = scheduler.expect(occurrence_id, job_id)
        broker.publish("jobs.topic", key, body, headers=headers, **stamp)
        return occurrence

    occurrence = dispatch()
    occurrence.wait_for_job_heartbeats(5)
    gate.open()
    occurrence.wait_until_finished()
    # If the link swallows the confirm of its status, the worker rightly sends that again.
    scheduler.dispatch("MailJob").wait_until_finished().allow_another_run()
    link.proxy.swallow()
    dispatch()
    scheduler.wait_until_queued("StepJob", 0)
    link.go_down(worker)
    link.proxy.restore()

    scheduler.wait_until(lambda: occurrence.status is Status.COMPLETED, "the second run to end")


def test_a_job_that_keeps_taking_its_worker_down_fails_and_its_neighbour_does_not(
    scheduler, start_worker, mortal, claims, runs
):
    def app(worker):
        worker.add_job("GreedyJob", runs.noting(hang))
        worker.add_job("ExportJob", lambda ctx: hang(ctx) if runs.note(ctx) < 3 else "done")
        worker.add_job("MailJob", succeed)

    worker = start_worker(app, **mortal)
    greedy, neighbour = (scheduler.dispatch(name) for name in ("GreedyJob", "ExportJob"))
    for crashes in (0, 1):
        for occurrence in (greedy, neighbour):
            wait_for_run(scheduler, runs, occurrence, crashes + 1)
            claims.wait_for(occurrence, crashes=crashes, risk=SHARED)
        kill(worker)
        worker = start_worker(app, job_heartbeat_interval=0.1, **mortal)

    wait_for_run(scheduler, runs, greedy, 3)
    claims.wait_for(greedy, risk=SOLE)
    latecomer = scheduler.dispatch("MailJob")
    greedy.wait_for_job_heartbeats(4)
    assert latecomer.statuses == []
    neighbour.allow_another_run()  # It may have gone first, and its ack may die with the worker.
    kill(worker)
    start_worker(app)

    assert greedy.wait_until_finished().status is Status.FAILED
    assert "GreedyJob took its worker down: the worker died 3 times" in greedy.error
    assert "max_crashes" in greedy.wait_for_dead_letter()["exception"]
    assert runs.count(greedy) == 3
    for innocent in (neighbour, latecomer):
        assert innocent.wait_until_finished().status is Status.COMPLETED
        assert innocent.dead_letters == []


def test_deploys_are_no_crashes_even_when_they_end_in_a_kill(
    scheduler, start_worker, mortal, claims, runs
):
    def app(worker):
        worker.add_job("ExportJob", lambda ctx: hang(ctx) if runs.note(ctx) < 4 else "done")

    options = {"max_crashes": 1, **mortal}
    worker = start_worker(app, **options)
    occurrence = scheduler.dispatch("ExportJob")
    for number, last_signal in enumerate((signal.SIGKILL, signal.SIGKILL, signal.SIGTERM), 1):
        wait_for_run(scheduler, runs, occurrence, number)
        claims.wait_for(occurrence, crashes=0, risk=SHARED)
        worker.send_signal(signal.SIGTERM)
        claims.wait_for(occurrence, risk=0)
        worker.send_signal(last_signal)
        worker.wait_for_exit()
        if last_signal is signal.SIGTERM:
            assert claims.of(occurrence) == []
        worker = start_worker(app, **options)

    assert occurrence.wait_until_finished().status is Status.COMPLETED
