"""Which entries of the fleet are taken for dead. The lease is 15 s, and is renewed every 2 s."""

import pytest

from milvaion_worker.runtime.claims.lapses import LapseDetector, Snapshot

OTHER = b"other"


def times_found(deadline_at, times, detector=None):
    """`deadline_at(now)` is the other's deadline in Redis, or `None` if it has no entry."""
    detector = detector or LapseDetector(15)
    snapshots = (Snapshot(now, {OTHER: at} if (at := deadline_at(now)) else {}) for now in times)
    return [snapshot.now for snapshot in snapshots if detector.find_lapsed(snapshot)]


def every_round(start, end):
    return list(range(start, end, 2))


@pytest.mark.parametrize(
    "deadline_at",
    [lambda now: 15, lambda now: 15 if now < 15 else None],
    ids=["kept", "removed by the first release"],
)
def test_an_entry_is_found_from_its_deadline_until_the_scheduler_has_forgotten_it(deadline_at):
    assert times_found(deadline_at, every_round(0, 200)) == every_round(16, 135)


@pytest.mark.parametrize("start", [30, 100])
def test_a_late_successor_finds_it_at_once(start):
    assert times_found(lambda now: 15, [start]) == [start]


@pytest.mark.parametrize(
    ("deadline_at", "times"),
    [
        (lambda now: now + 14, every_round(0, 60)),
        (lambda now: min(now, 6) + 14 if now < 10 else None, every_round(0, 60)),
        (lambda now: now + 0.9 if now < 10 else None, every_round(0, 60)),
        (lambda now: now + 14 if now < 10 else None, every_round(0, 10) + every_round(40, 60)),
        (lambda now: None if now == 10 else now + 14, every_round(0, 60)),
    ],
    ids=[
        "renewed",
        "stopped slowly",
        "stopped with a lease shorter than a round",
        "stopped while nobody looked",
        "lost by Redis",
    ],
)
def test_an_instance_that_lives_or_has_stopped_in_order_is_never_found(deadline_at, times):
    assert times_found(deadline_at, times) == []


@pytest.mark.parametrize(("back_at", "found"), [(47, []), (51, [48, 50])])
def test_after_an_outage_the_others_have_eight_seconds_to_come_back(back_at, found):
    times = [0, *every_round(40, 60)]

    assert times_found(lambda now: 15 if now < back_at else now + 14, times) == found


def test_a_retired_instance_is_found_again_only_if_it_comes_back_and_lapses_anew():
    detector = LapseDetector(15)
    assert times_found(lambda now: 15, [16], detector) == [16]

    detector.note_retired(OTHER)

    times = every_round(18, 48)
    assert times_found(lambda now: 15 if now < 30 else 45, times, detector) == [46]


def test_a_second_lapse_is_found_although_no_snapshot_showed_the_renewal_before_it():
    detector = LapseDetector(15)
    assert times_found(lambda now: 15, [16], detector) == [16]

    detector.note_retired(OTHER)

    assert times_found(lambda now: 17.5, [18], detector) == [18]
