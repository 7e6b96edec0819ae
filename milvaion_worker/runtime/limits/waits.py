"""How long a held job waits in the broker, from which nothing can call it back early.

The front of a line waits in the instances, ready for a free place. Each job behind it should come
back just as it reaches the front: sooner costs another wait, and later can leave a place unused.
"""

from milvaion_worker.runtime.limits.record import UNKNOWN, Answer

FRONT = 100
"""How many jobs of a line, beyond the limit's amount, stay in the instances."""
SHORTEST_WAIT = 1.0
RETURNS_PER_SECOND = 50
"""How fast jobs come back when nothing tells their turn. More would hold up other jobs."""

_LONGEST_GUESS = 240.0
_SHARE_OF_ESTIMATE = 0.9


def time_to_wait(answer: Answer, *, is_rate: bool, held_for: float, roll: float) -> float:
    """`roll` is a random number from 0 to 1."""
    front_in = answer.front_in / 1000
    if is_rate:
        # A rate's turn is known, unless jobs ahead are cancelled. So it looks again half-way.
        return min(front_in, max(front_in / 2, _LONGEST_GUESS))
    # The pace may be that of one long job, after which all the others are quick.
    guess = max(answer.behind / RETURNS_PER_SECOND, backoff(held_for, roll))
    return guess if answer.front_in == UNKNOWN else min(guess, _SHARE_OF_ESTIMATE * front_in)


def backoff(held_for: float, roll: float) -> float:
    """It grows with the time held, and is spread so that jobs come back one by one."""
    return min(2 * held_for, _LONGEST_GUESS) * (1 + roll) / 2
