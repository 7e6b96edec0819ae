"""How long a held job waits in the broker, and how often it therefore comes back."""

import pytest

from milvaion_worker.runtime.limits.record import UNKNOWN, Answer
from milvaion_worker.runtime.limits.waits import SHORTEST_WAIT, time_to_wait


def waits_of(behind, seconds_per_turn, *, is_rate):
    """Of one job, in a line that moves at a steady pace."""
    waits = []
    while (left := behind * seconds_per_turn - sum(waits)) > 0:
        answer = Answer(0, 0, 0, round(left / seconds_per_turn), round(1000 * left))
        wait = time_to_wait(answer, is_rate=is_rate, held_for=sum(waits), roll=0.5)
        if wait <= SHORTEST_WAIT:
            break
        waits.append(wait)
    return waits


@pytest.mark.parametrize(
    ("is_rate", "seconds_per_turn", "most"),
    [(True, 0.01, 1), (True, 0.2, 5), (True, 3.6, 9), (False, 0.005, 2), (False, 0.1, 8)],
)
def test_the_last_of_10_000_jobs_comes_back_a_few_times_and_never_after_its_turn(
    is_rate, seconds_per_turn, most
):
    waits = waits_of(10_000, seconds_per_turn, is_rate=is_rate)

    assert 0 < len(waits) <= most
    assert sum(waits) <= 10_000 * seconds_per_turn + 0.001


def test_behind_one_endless_job_a_line_comes_back_ever_more_rarely_but_within_minutes():
    answer = Answer(0, 0, 0, behind=10, front_in=UNKNOWN)

    waits = [time_to_wait(answer, is_rate=False, held_for=held, roll=1) for held in (1, 10, 10**6)]

    assert waits == [2, 20, 240]
