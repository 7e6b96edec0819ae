"""How a wait is cut into hops, and what an attempt does between two of them."""

import json
import math
import time
from dataclasses import replace

import pytest

from milvaion_worker import WorkerOptions
from milvaion_worker.protocol.incoming import JobMessage, ScheduledJob
from milvaion_worker.runtime.attempt.machine import Action, HeartbeatSent, PlaceInLine, step
from milvaion_worker.runtime.attempt.states import Attempt, Phase
from milvaion_worker.runtime.claims.machine import Claim, Signal
from milvaion_worker.transports.hops import allowed_hops, is_due_before_its_heartbeat
from milvaion_worker.transports.rabbitmq.delay_queues import DelayQueues

ID = "019b7a10-5c2e-7d41-9a63-000000000005"


def message(**fields):
    return JobMessage(
        ID, 0, None, ScheduledJob(json.dumps({"id": ID, "jobNameInWorker": "A", **fields}))
    )


@pytest.mark.parametrize(
    ("options", "fields", "longest"),
    [
        ({}, {}, 215),
        ({"job_heartbeat_interval": 600}, {}, 215),
        ({"job_heartbeat_interval": 12}, {}, 40),
        ({"wait_heartbeat_interval": 120}, {}, 100),
        ({"wait_heartbeat_interval": 0.1}, {}, 1),
        ({}, {"zombieTimeoutMinutes": 3}, 100),
    ],
)
def test_the_longest_hop_ends_well_before_the_next_heartbeat_is_due(options, fields, longest):
    hops = allowed_hops(message(**fields), WorkerOptions(worker_id="w", **options))

    assert next(hops) == longest


@pytest.mark.parametrize(
    ("held_for", "due_in", "is_quiet"),
    [
        (None, 5, False),
        (100, 100, True),
        (100, 150, False),
        (10_000, 20, True),
        (10_000, 30, False),
    ],
)
def test_a_held_job_skips_a_heartbeat_only_if_it_is_due_before_it_needs_one(
    held_for, due_in, is_quiet
):
    held = replace(message(), held_since=held_for and -held_for, not_before=due_in)

    assert is_due_before_its_heartbeat(held, WorkerOptions(worker_id="w"), now=0) is is_quiet


def test_no_hop_ends_late_even_if_only_the_broker_moves_it_on(monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 0)
    queues = DelayQueues(WorkerOptions(worker_id="w"))

    for time_left in (tenths / 10 for tenths in range(1, 7000)):
        hop = queues.next_hop(message(), time_left)

        queue_time = int(hop.exchange.removeprefix("milvaion_delay.w.").removesuffix("s"))
        length = int(hop.expiration) / 1000 if hop.expiration else queue_time
        assert 0 < length <= time_left + 0.001
        assert length + hop.unread_seconds <= time_left + 1.001


@pytest.fixture
def between_hops():
    """An attempt that has just been recalled, and has sent its heartbeat."""
    attempt = Attempt(
        job_name="A",
        is_known=True,
        timeout=0,
        heartbeat_interval=60,
        is_shown_running=True,
        is_later_attempt=True,
        is_scheduler_remote=True,
        key_reused_until=0,
        expires_at=math.inf,
        due_at=3600,
        beat_at=0.05,
        claim=Claim(lease=15, max_crashes=3, take_at=None, has_hopped=True),
        now=0,
    )
    place = PlaceInLine(is_first=True, is_reported_here=False, is_recalled=True, are_all_lost=False)
    attempt, effects = step(attempt, place, 0)
    assert Action.SEND_HEARTBEAT in effects
    return attempt


def test_a_job_leaves_for_its_next_hop_once_a_heartbeat_is_confirmed(between_hops):
    attempt, effects = step(between_hops, HeartbeatSent(is_confirmed=False, had_start=False), 0)
    assert (attempt.phase, effects) == (Phase.SCHEDULED, [])

    attempt, effects = step(attempt, Signal.TIMER, 1)
    assert effects == [Action.SEND_HEARTBEAT]

    attempt, effects = step(attempt, HeartbeatSent(is_confirmed=True, had_start=False), 1)
    assert Action.RETURN in effects


def test_the_heartbeat_of_a_waiting_job_is_withdrawn_once_its_delivery_is_lost(between_hops):
    lost = PlaceInLine(is_first=True, is_reported_here=False, is_recalled=True, are_all_lost=True)

    _, effects = step(between_hops, lost, 4)

    assert Action.WITHDRAW_HEARTBEAT in effects


def test_a_job_leaves_without_a_heartbeat_after_ten_tries(between_hops):
    attempt = between_hops

    for second in range(10):
        assert attempt.phase is Phase.SCHEDULED
        attempt, _ = step(attempt, HeartbeatSent(is_confirmed=False, had_start=False), second)
        attempt, _ = step(attempt, Signal.TIMER, second + 1)

    assert attempt.phase is Phase.RETURNING
