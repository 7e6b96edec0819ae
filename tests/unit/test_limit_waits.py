"""How long a held job waits in the broker, and how often it therefore comes back."""

import pytest

from milvaion_worker.runtime.limits.record import UNKNOWN, Answer
from milvaion_worker.runtime.limits.waits import RETURNS_PER_SECOND, SHORTEST_WAIT, time_to_wait


def wait_of(behind, front_in, *, is_rate=False, held_for=0):
    answer = Answer(0, 0, 0, behind, front_in if front_in == UNKNOWN else round(1000 * front_in))
    return time_to_wait(answer, is_rate=is_rate, held_for=held_for, roll=1)


@pytest.mark.parametrize(("turn_in", "returns"), [(2, 0), (100, 1), (2000, 5), (36_000, 9)])
def test_behind_a_rate_a_job_comes_back_a_few_times_and_just_before_its_turn(turn_in, returns):
    waits = []
    while (wait := wait_of(10_000, turn_in - sum(waits), is_rate=True)) > SHORTEST_WAIT:
        waits.append(wait)

    assert len(waits) == returns
    assert 1 <= turn_in - sum(waits) <= 2.5


@pytest.mark.parametrize("held_for", [0, 10, 10_000])
@pytest.mark.parametrize("seconds_per_turn", [0.005, 0.02, 0.1, 60])
def test_a_line_comes_back_fast_enough_to_fill_its_places_and_does_not_flood_the_queue(
    seconds_per_turn, held_for
):
    returns_per_second = 10_000 / wait_of(10_000, 10_000 * seconds_per_turn, held_for=held_for)

    turns_per_second = 1 / seconds_per_turn
    assert turns_per_second < returns_per_second <= max(1.25 * turns_per_second, RETURNS_PER_SECOND)


def test_behind_one_endless_job_a_line_comes_back_ever_more_rarely_but_within_minutes():
    assert [wait_of(10, UNKNOWN, held_for=held) for held in (1, 10, 10**6)] == [2, 20, 240]
