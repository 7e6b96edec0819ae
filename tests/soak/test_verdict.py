import pytest

from tests.soak.memory import Reading
from tests.soak.verdict import find_problems


@pytest.mark.parametrize(
    ("rss_at", "open_jobs", "problems"),
    [
        (lambda minute: 50 + min(minute, 6), 20, []),
        (lambda minute: 50 + 3 * (minute > 22), 20, []),
        (lambda minute: 50 + minute / 10, 20, ["the memory has not levelled off"]),
        (lambda minute: 50, 9000, ["the worker is 9000 jobs behind"]),
    ],
    ids=["a set that fills", "a backlog", "a slow leak", "an idle worker"],
)
def test_a_soak_passes_only_if_a_working_worker_levels_off(rss_at, open_jobs, problems):
    readings = [Reading(rss_at(minute), 0, 0, 0) for minute in range(31)]

    assert list(find_problems(readings, open_jobs)) == problems
