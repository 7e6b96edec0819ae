"""How long a held job waits in the broker, from which nothing can call it back early.

The front of a line waits in the instances, ready for a free place. Each job behind it should come
back just as it reaches the front: sooner costs another wait, and later can leave a place unused.
"""

from math import inf

from milvaion_worker.runtime.limits.record import UNKNOWN, Answer

FRONT = 100
"""How many jobs of a concurrency limit's line, beyond its amount, stay in the instances."""
SHORTEST_WAIT = 1.0
RETURNS_PER_SECOND = 50
"""How fast jobs come back when nothing tells their turn. More would hold up other jobs."""

_TIME_TO_COME_BACK = 1.5
_EARLINESS_ALLOWED = 5.0
_LONGEST_GUESS = 240.0
_SHARE_OF_ESTIMATE = 0.8
_SHARE_OF_SLOW_ESTIMATE = 0.25


def time_to_wait(answer: Answer, *, is_rate: bool, held_for: float, roll: float) -> float:
    """`roll` is a random number from 0 to 1."""
    if is_rate:
        turn_in = max(answer.front_in, answer.free_in) / 1000 - _TIME_TO_COME_BACK
        # A rate's turn is known, unless jobs ahead are cancelled. So it looks again half-way.
        return min(turn_in, max(turn_in / 2, _LONGEST_GUESS))
    estimate = inf if answer.front_in == UNKNOWN else answer.front_in / 1000
    # The line may speed up, as after one long job, so a slow pace is trusted only in part.
    cautious = min(_SHARE_OF_SLOW_ESTIMATE * estimate, backoff(held_for, roll))
    return min(_SHARE_OF_ESTIMATE * estimate, max(answer.behind / RETURNS_PER_SECOND, cautious))


def is_worth_postponing(wait: float, held_for: float) -> bool:
    """A job that has come back a little early stays, since each wait costs several hops."""
    return wait > max(SHORTEST_WAIT, min(held_for / 4, _EARLINESS_ALLOWED))


def backoff(held_for: float, roll: float) -> float:
    """It grows with the time held, and is spread so that jobs come back one by one."""
    return min(2 * held_for, _LONGEST_GUESS) * (1 + roll) / 2
