"""The jobs and faults that a seed stands for. How they interleave is up to the machine."""

import itertools
import random
import uuid
from dataclasses import dataclass
from typing import NamedTuple

from tests.chaos import faults
from tests.support.messages import Status

JOBS_PER_SECOND = 80
_JOBS_PER_FAULT = 450


class Sort(NamedTuple):
    percent: int
    seconds: tuple[float, float]
    """How long it works, or defers itself."""
    ending: Status


SORTS = {
    "Short": Sort(76, (0, 0.02), Status.COMPLETED),
    "Long": Sort(3, (0.5, 7), Status.COMPLETED),
    "Flaky": Sort(4, (0, 0.2), Status.COMPLETED),
    "Failing": Sort(2, (0, 0.2), Status.FAILED),
    "Crashing": Sort(2, (0, 0.2), Status.FAILED),
    "Cancelled": Sort(2, (600, 600), Status.CANCELLED),
    "Retried": Sort(2, (0, 0), Status.COMPLETED),
    "Deferred": Sort(2, (3, 25), Status.COMPLETED),
    "CancelledWaiting": Sort(1, (6, 25), Status.CANCELLED),
    "Concurrent": Sort(3, (0, 0.8), Status.COMPLETED),
    "Rated": Sort(2, (0, 0.02), Status.COMPLETED),
    "Import": Sort(1, (1, 7), Status.COMPLETED),
}


@dataclass(frozen=True)
class Job:
    occurrence_id: str
    name: str
    seconds: float = 0

    @property
    def ending(self):
        return SORTS[self.name].ending


@dataclass(frozen=True)
class Plan:
    jobs: list[Job]
    faults: dict
    """By the number of jobs that are dispatched before each strikes."""
    jobs_per_second: float = JOBS_PER_SECOND
    jobs_between_faults: int = 0
    """How many at least are dispatched after one fault has ended, and before the next strikes."""


def make_plan(seed, job_count):
    dice = random.Random(seed)
    jobs = draw_jobs(dice, job_count)
    fault_count = max(len(faults.BASIC), job_count // _JOBS_PER_FAULT)
    chosen = list(itertools.islice(itertools.cycle(faults.BASIC + faults.SLOW), fault_count))
    dice.shuffle(chosen)
    spacing = job_count // (fault_count + 1)
    return Plan(jobs, {spacing * number: fault for number, fault in enumerate(chosen, start=1)})


def draw_jobs(dice, count):
    names = dice.choices(list(SORTS), [sort.percent for sort in SORTS.values()], k=count)
    return [Job(_draw_id(dice), name, dice.uniform(*SORTS[name].seconds)) for name in names]


def _draw_id(dice):
    return str(uuid.UUID(int=dice.getrandbits(128), version=4))
