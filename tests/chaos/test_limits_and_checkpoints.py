"""Each finding about limits and checkpoints is provoked here, beside a case that is in order."""

import pytest

from tests.chaos.evidence import Incident
from tests.chaos.journal import Run
from tests.chaos.judge import judge
from tests.chaos.test_waits import evidence_of, job, kill

LOST = "rows done twice, checkpoint lost"


def limited(name, *spans):
    return [job(Run("id", 0, "far", *span, returned=True), name=name) for span in spans]


def resumed_at(row):
    """The first run had done 100 rows."""
    first = Run("id", 0, "near-1", 5, 10, next_row=100)
    return job(first, Run("id", 1, "far", 12, 15, True, first_row=row), name="Import")


EXAMPLES = {
    "two at once": ([], *limited("Concurrent", (0, 2), (1, 4), (3, 5))),
    "three at once": (
        ["concurrency limit exceeded"],
        *limited("Concurrent", *[(0, 2)] * 2, (1, 3)),
    ),
    "three a second": ([], *limited("Rated", (0, 0), (0.5, 1), (0.6, 1), (1.01, 2))),
    "four in a second": (["rate exceeded"], *limited("Rated", (0.9, 1), *[(1.5, 2)] * 2, (1.8, 2))),
    "an exact resumption": ([], resumed_at(100)),
    "a resumption too far on": (["rows skipped"], resumed_at(101)),
    "one row again": ([LOST], resumed_at(99)),
    "one row again after a kill": ([], resumed_at(99), kill(10)),
    "all rows again after a kill": ([LOST], resumed_at(0), kill(10)),
    "all rows again after Redis restarts": (
        ["rows done twice, Redis in trouble"],
        resumed_at(0),
        Incident("restart", 10, 11, without_redis=("far",)),
    ),
}


@pytest.mark.parametrize("example", EXAMPLES)
def test_the_judge_finds_exactly_what_went_wrong(example):
    expected, *facts = EXAMPLES[example]

    assert [each.title for each in judge(evidence_of(*facts)) if each.examples] == expected
