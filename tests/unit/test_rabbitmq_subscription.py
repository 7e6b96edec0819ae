"""The prefetch rules, on a clock that the test turns."""

import asyncio
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import pytest

from milvaion_worker.transports.interface import Stage
from milvaion_worker.transports.rabbitmq import subscription as subscription_module
from milvaion_worker.transports.rabbitmq.queue_channel import QueueChannel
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
    queue = JobQueue("jobs", max_parallel=10)
    return QueueSubscription(QueueChannel(Mock(), channel, Mock()), queue, Mock())


def test_a_waiting_job_is_due_to_be_offered_within_a_second(subscription, clock):
    subscription.track(Mock(stage=Stage.WAITING, is_settled=False, is_copy=False))
    assert not subscription.is_stalled

    clock.now = 1 - TICK

    assert subscription.is_stalled


def test_a_window_that_was_opened_with_little_room_grows_to_the_slots(subscription, channel):
    for room in range(1, 30):
        asyncio.run(subscription.regulate(room))

    assert channel.set_qos.call_args.kwargs["prefetch_count"] >= 10


def test_the_window_grows_with_the_jobs_that_a_limit_holds(subscription, channel):
    for _ in range(50):
        subscription.track(Mock(stage=Stage.LIMITED, is_settled=False, received_at=0))

    asyncio.run(subscription.regulate(room=900))

    assert channel.set_qos.call_args.kwargs["prefetch_count"] == 10 + 1 + 50


def test_a_subscription_with_no_room_still_looks_whether_its_queue_exists(
    subscription, channel, clock
):
    for second in range(10):
        clock.now = second
        asyncio.run(subscription.regulate(room=0))

    assert 1 < channel.declare_queue.call_count < 10


@pytest.mark.parametrize(
    ("real_type", "consumers", "is_handed_back"),
    [("classic", 0, False), ("classic", 1, True), ("quorum", 3, False), ("quorum", 4, True)],
)
def test_only_a_quorum_queue_is_taken_to_count_our_cancelled_consumers(
    subscription, channel, real_type, consumers, is_handed_back
):
    """The queue is declared with no type, so the vhost's default decides."""
    subscription.queue.find_type = AsyncMock(return_value=real_type)
    counts = Mock(message_count=0, consumer_count=consumers)
    channel.declare_queue.return_value.declaration_result = counts
    waiting = Mock(consumer_tag="c", stage=Stage.WAITING, is_settled=False)
    subscription.track(Mock(consumer_tag="a", is_settled=True))  # Its ack is still on its way.
    subscription.track(Mock(consumer_tag="b", stage=Stage.RUNNING, is_settled=False))
    subscription.track(waiting)

    asyncio.run(subscription.offer_waiting_jobs(Mock()))

    assert waiting.recall.called is is_handed_back
