"""Says whether a worker's memory has levelled off."""

import itertools
import statistics

from tests.soak.run import JOBS_PER_SECOND

GROWTH_ALLOWED = 0.05
"""Megabytes a minute, which is under 30 bytes a job."""
_MOST_OPEN = 30 * JOBS_PER_SECOND


def final_growth(readings):
    """The megabytes of RSS that the median minute of the second half adds.

    A leak adds some in every minute. A backlog adds a step, which the allocator then keeps.
    """
    sizes = [reading.rss for reading in readings[(len(readings) - 1) // 2 :]]
    return statistics.median(after - before for before, after in itertools.pairwise(sizes))


def find_problems(readings, open_jobs):
    if final_growth(readings) > GROWTH_ALLOWED:
        yield "the memory has not levelled off"
    # A worker that has stopped working has level memory too.
    if open_jobs > _MOST_OPEN:
        yield f"the worker is {open_jobs} jobs behind"
