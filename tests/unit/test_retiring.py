"""When an instance retires another, and how it puts its own retirement right."""

import json

import pytest

from milvaion_worker.runtime.claims.lapses import Snapshot
from tests.support.jobs import succeed
from tests.support.messages import Kind, Message, is_retirement

DEAD = json.dumps({"instance": "test-worker-dead", "slots": 4}).encode()


@pytest.fixture
def instance(virtual_instance, make_worker):
    worker = make_worker(max_parallel_jobs=4)
    worker.add_job("MailJob", succeed)
    virtual_instance.start(worker)
    return virtual_instance


def renew(instance, others=None, *, has_lapsed=False):
    now = instance.clock.now
    own = {instance.fleet.own_entry: now - 1 if has_lapsed else now + 13}
    instance.fleet.update(Snapshot(now, own | (others or {})))


def receive_heartbeat(instance, instance_id, *, jobs=0, stopping=False):
    body = json.dumps({"instanceId": instance_id, "currentJobs": jobs, "isStopping": stopping})
    instance.messages.append(Message(Kind.HEARTBEAT, body.encode(), received_at=instance.clock.now))


def count_retirements(instance):
    return sum(is_retirement(m) for m in instance.messages if m.kind is Kind.HEARTBEAT)


def test_a_successor_retires_once_and_only_after_the_scheduler_has_applied_its_own_heartbeat(
    instance,
):
    receive_heartbeat(instance, "test-worker-dead", jobs=4)
    instance.has_broker = False
    renew(instance, {DEAD: -1})
    assert instance.run_for(3).running_jobs == 4
    instance.logger.warning.assert_not_called()

    instance.has_broker = True
    registry = instance.run_for(1)

    assert (list(registry.instances), registry.dispatches_scheduled_jobs) == ([instance.id], True)
    own, retirement = instance.messages[-2:]
    assert (own["instanceId"], retirement["instanceId"]) == (instance.id, "test-worker-dead")
    assert retirement.received_at - own.received_at > 0.2
    renew(instance, {DEAD: -1})
    instance.run_for(60)
    assert count_retirements(instance) == instance.logger.warning.call_count == 1


def test_a_retirement_that_the_broker_does_not_confirm_is_sent_again(instance):
    instance.run_for(10)
    renew(instance, {DEAD: 9})
    instance.run_for(0.1)
    instance.has_broker = False
    instance.run_for(1)
    assert count_retirements(instance) == instance.logger.warning.call_count == 0

    instance.has_broker = True
    instance.run_for(1)

    assert count_retirements(instance) == instance.logger.warning.call_count == 1


@pytest.mark.parametrize(
    "meanwhile",
    [lambda i: renew(i, {DEAD: 17}), lambda i: i.fleet.note_failed_renewal()],
    ids=["the other renews", "Redis is lost"],
)
def test_a_retirement_that_waits_for_the_broker_is_dropped_when_it_may_be_wrong(
    instance, meanwhile
):
    instance.has_broker = False
    renew(instance, {DEAD: -1})
    instance.run_for(2)

    meanwhile(instance)
    instance.has_broker = True

    assert list(instance.run_for(10).instances) == [instance.id]
    assert count_retirements(instance) == 0


def test_an_instance_that_is_back_also_undoes_a_retirement_that_arrives_after_its_return(instance):
    instance.count_jobs(3)
    renew(instance)
    instance.run_for(20)
    renew(instance, has_lapsed=True)
    instance.run_for(1.9)

    receive_heartbeat(instance, instance.id, stopping=True)
    assert instance.run_for(0.1).instances == {}
    renew(instance)

    registry = instance.run_for(0.5)
    assert (registry.running_jobs, registry.dispatches_scheduled_jobs) == (3, True)


@pytest.mark.parametrize(
    ("outage", "registers"), [(10, False), (16, True), (136, True), (150, False)]
)
def test_without_redis_an_instance_registers_again_for_as_long_as_others_may_retire_it(
    instance, outage, registers
):
    renew(instance)
    instance.run_for(outage)
    seen = len(instance.messages)

    instance.fleet.note_failed_renewal()
    instance.run_for(0.5)

    kinds = [message.kind for message in instance.messages[seen:]]
    assert kinds == ([Kind.REGISTRATION, Kind.HEARTBEAT] if registers else [])
