"""An error of the worker's own, wherever it is raised, costs at most its job."""

import pytest

from milvaion_worker.protocol import outgoing
from milvaion_worker.protocol.outcomes import Status
from milvaion_worker.runtime.attempt import machine
from milvaion_worker.runtime.attempt.reporter import AttemptReporter
from tests.simulation import rabbitmq
from tests.simulation.histories import play
from tests.simulation.scenario import Ending, Host, Job, Run, Scenario


@pytest.fixture
def logged(monkeypatch):
    errors = []
    monkeypatch.setattr(AttemptReporter, "internal_error", lambda _, error: errors.append(error))
    return errors


def fail_once(monkeypatch, owner, name, failing):
    original = getattr(owner, name)

    def replacement(*args, **kwargs):
        monkeypatch.setattr(owner, name, original)
        return failing(*args)

    monkeypatch.setattr(owner, name, replacement)


def bug(*args):
    raise RuntimeError("A bug.")


def play_one_job(ending):
    """Return its final statuses and how often it started."""
    world = play(Scenario("rabbitmq", (Job(0.1, (Run(0.2, ending),)),), hosts=(Host(),)))
    assert world.is_settled
    assert world.instances[0].slots.is_idle
    (occurrence,) = world.scheduler.occurrences
    return [each.status for work in occurrence.works for each in work.finals], occurrence.starts


def test_a_dead_letter_that_cannot_be_made_does_not_bring_the_job_back(monkeypatch, logged):
    monkeypatch.setattr(outgoing, "dead_letter", bug)

    assert play_one_job(Ending.FAILS_FOR_GOOD) == ([Status.FAILED], 1)
    assert len(logged) == 2


def test_an_ack_that_raises_is_tried_again(monkeypatch, logged):
    fail_once(monkeypatch, rabbitmq.Delivery, "ack", bug)

    assert play_one_job(Ending.SUCCEEDS) == ([Status.COMPLETED], 1)
    assert len(logged) == 1


def test_a_heartbeat_whose_future_holds_an_error_fails_the_job(monkeypatch, logged):
    def send_with_bug(transport, message):
        sent = transport.loop.create_future()
        sent.set_exception(RuntimeError("A bug."))
        return sent

    fail_once(monkeypatch, rabbitmq.Transport, "send", send_with_bug)

    statuses, _ = play_one_job(Ending.FAILS)

    assert (statuses, len(logged)) == ([Status.FAILED], 1)


def test_an_error_inside_the_state_machine_fails_the_job(monkeypatch, logged):
    fail_once(monkeypatch, machine, "_resolve_interruption", bug)

    assert play_one_job(Ending.SUCCEEDS) == ([Status.FAILED], 1)
    assert len(logged) == 1
