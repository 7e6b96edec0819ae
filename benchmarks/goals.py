"""What the project aims for. The verdicts are printed for developers, and are in no document."""

import operator
import statistics

from benchmarks import long_jobs, plan, report

_NAMES = "Job names, 20 to 200, with 10 jobs each"
_RATIOS = [
    ("calls.seconds", "calls.plain_seconds", "at most", 1.2),
    ("shared.rate", "floor.rate", "at least", 0.8),
    ("heap.rate", "rq-heap.rate", "at least", 6),
    ("fresh.rate", "rq.rate", "at least", 3.5),
    ("reused.rate", "celery.rate", "at least", 2.5),
    (f"ours.{_NAMES}: seconds at 10", f"ours.{_NAMES}: seconds at 1", "at most", 10),
    ("kafka-fresh.rate", "fresh.rate", "at least", 1),
    ("kafka-reused.rate", "reused.rate", "at least", 1),
    ("fresh.p50", "celery.p50", "at most", 1),
    ("fresh.p99", "celery.p99", "at most", 1),
    ("fresh.pss_idle", "celery.pss_idle", "at most", 0.7),
    ("fresh.pss_asleep", "celery.pss_asleep", "at most", 0.4),
    *(
        (f"{key.removeprefix('first-')}.{figure}", f"{key}.{figure}", bound, 1)
        for key in plan.FIRST_RELEASE
        for figure, bound in (("rate", "at least"), ("cpu", "at most"), ("p50", "at most"))
    ),
]
_FIGURES = [
    ("calls.mib", "at most", 100),
    ("ours.cpu_overhead", "at most", 5),
    ("ours.idle_cpu", "at most", 0.5),
    ("ours.limited_cpu", "at most", 5),
]
_COMPARE = {"at least": operator.ge, "at most": operator.le}


def of_rounds(results):
    def rounds(name):
        key, _, figure = name.partition(".")
        return results.get(key, {}).get(figure, [])

    ratios = [(f"{a} / {b}", report.ratios(rounds(a), rounds(b)), *goal) for a, b, *goal in _RATIOS]
    return _verdicts([*ratios, *((name, rounds(name), *goal) for name, *goal in _FIGURES)])


def by_broker(rows, figures_by_broker):
    return _verdicts(
        (f"{title}, {broker}", [figures[name]], bound, goal)
        for title, name, bound, goal in rows
        for broker, figures in figures_by_broker.items()
        if bound
    )


def of_calls(figures):
    goal = long_jobs.GOAL_MICROSECONDS
    return _verdicts((kind, values, "at most", goal) for kind, values in figures.items())


def _verdicts(goals):
    rows = [
        [title, report.spread(values), f"{bound} {goal}", _met(values, bound, goal)]
        for title, values, bound, goal in goals
        if values
    ]
    return report.table(["", "Result", "Goal", "Met"], rows)


def _met(values, bound, goal):
    return "yes" if _COMPARE[bound](statistics.median(values), goal) else "**no**"
