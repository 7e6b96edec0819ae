"""Judges the jobs that have a limit. No fault excuses a breach."""

import bisect

CONCURRENCY = 2
STARTS_PER_SECOND = 3
OPTIONS = {
    "Concurrent": {"concurrency_limit": CONCURRENCY},
    "Rated": {"rate_limit": f"{STARTS_PER_SECOND}/s"},
}


def over_the_concurrency_limit(cases):
    runs = _runs_of("Concurrent", cases)
    return [
        case
        for run, case in runs
        if sum(other.began <= run.began <= other.last_seen for other, _ in runs) > CONCURRENCY
    ]


def over_the_rate(cases):
    runs = _runs_of("Rated", cases)
    starts = [run.began for run, _ in runs]
    return [
        case
        for number, (run, case) in enumerate(runs, start=1)
        if number - bisect.bisect_left(starts, run.began - 1) > STARTS_PER_SECOND
    ]


def _runs_of(name, cases):
    runs = [(run, case) for case in cases if case.job.name == name for run in case.runs]
    return sorted(runs, key=lambda entry: entry[0].began)
