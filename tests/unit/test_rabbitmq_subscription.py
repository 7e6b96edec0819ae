"""The prefetch rules, on a clock that the test turns."""

import asyncio
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import pytest

from milvaion_worker.transports.interface import Stage
from milvaion_worker.transports.rabbitmq import subscription as subscription_module
from milvaion_worker.transports.rabbitmq.subscription import TICK, QueueSubscription
from milvaion_worker.transports.rabbitmq.topology import JobQueue


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(subscription_module, "time", clock)
    return clock


@pytest.fixture
def channel():
    return AsyncMock(**{"get_underlay_channel.return_value.consumers": {}})


@pytest.fixture
def subscription(clock, channel):
    return QueueSubscription(channel, JobQueue("jobs", max_parallel=10), Mock())


def test_a_waiting_job_is_due_to_be_offered_within_a_second(subscription, clock):
    subscription.track(Mock(stage=Stage.WAITING, is_settled=False, is_copy=False))
    assert not subscription.is_stalled

    clock.now = 1 - TICK

    assert subscription.is_stalled


def test_a_window_that_was_opened_with_little_room_grows_to_the_slots(subscription, channel):
    for room in range(1, 30):
        asyncio.run(subscription.regulate(room))

    assert channel.set_qos.call_args.kwargs["prefetch_count"] >= 10


def test_a_subscription_with_no_room_still_looks_whether_its_queue_exists(
    subscription, channel, clock
):
    for second in range(10):
        clock.now = second
        asyncio.run(subscription.regulate(room=0))

    assert 1 < channel.declare_queue.call_count < 10
