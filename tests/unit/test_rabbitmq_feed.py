"""The prefetch rules, on a clock that the test turns."""

import asyncio
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import pytest

from milvaion_worker.transports.interface import Stage
from milvaion_worker.transports.rabbitmq import feed as feed_module
from milvaion_worker.transports.rabbitmq.feed import TICK, Feed
from milvaion_worker.transports.rabbitmq.topology import JobQueue


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(feed_module, "time", clock)
    return clock


@pytest.fixture
def channel():
    return AsyncMock(consumers={})


@pytest.fixture
def feed(clock, channel):
    return Feed(channel, JobQueue("jobs", max_parallel=10), Mock())


def test_a_waiting_job_is_due_to_be_offered_within_a_second(feed, clock):
    feed.track(Mock(stage=Stage.WAITING, is_settled=False, is_copy=False))
    assert not feed.is_stalled

    clock.now = 1 - TICK

    assert feed.is_stalled


def test_a_window_that_was_opened_with_little_room_grows_to_the_slots(feed, channel):
    for room in range(1, 30):
        asyncio.run(feed.regulate(room))

    assert channel.basic_qos.call_args.kwargs["prefetch_count"] >= 10


def test_a_feed_with_no_room_still_looks_whether_its_queue_exists(feed, channel, clock):
    for second in range(10):
        clock.now = second
        asyncio.run(feed.regulate(room=0))

    assert 1 < channel.rpc.call_count < 10
