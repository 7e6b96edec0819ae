"""The figures as Markdown tables and a chart."""

import operator
import statistics

from benchmarks import long_jobs
from benchmarks.plan import CONTENDERS, GROWTH

_COLUMNS = {
    "rate": "No-op jobs/s",
    "p50": "Latency p50, ms",
    "p99": "p99, ms",
    "pss_idle": "PSS idle, MiB",
    "pss_asleep": "PSS, 16 asleep",
}
_RATIOS = [
    ("Drain rate, fresh fork, to RQ's", "rate", "fresh", "rq", "at least", 4),
    ("Drain rate, reused, to reporting Celery's", "rate", "reused", "celery", "at least", 2),
    ("Drain rate, reused, to the floor", "rate", "reused", "floor", "at least", 0.8),
    ("Drain rate, fresh fork, Kafka to RabbitMQ", "rate", "kafka-fresh", "fresh", "at least", 1),
    ("Drain rate, reused, Kafka to RabbitMQ", "rate", "kafka-reused", "reused", "at least", 1),
    ("Latency p50, fresh fork, to Celery's", "p50", "fresh", "celery", "at most", 1),
    ("Latency p99, fresh fork, to Celery's", "p99", "fresh", "celery", "at most", 1),
    ("PSS idle, to Celery's", "pss_idle", "fresh", "celery", "at most", 0.7),
    ("PSS with 16 jobs asleep, to Celery's", "pss_asleep", "fresh", "celery", "at most", 0.4),
]
_OWN = [
    ("8 CPU-bound jobs, % over a bare pool", "cpu_overhead", 5),
    ("Idle CPU, % of a core", "idle_cpu", 0.5),
    ("100 jobs asleep under `memory_limit_mb`, % of a core", "limited_cpu", 5),
    ("Cancel to the job's `finally`, ms", "cancel", None),
    ("With 500 MB warmed, ms a job in a drain", "warm_gap", None),
]
_COMPARE = {"at least": operator.ge, "at most": operator.le}


def tables(results):
    """`results[contender][figure]` lists the rounds' values."""
    contenders = [
        [contender.title, *(_spread(results[key].get(figure)) for figure in _COLUMNS)]
        for key, contender in CONTENDERS.items()
        if key in results
    ]
    targets = [
        _verdict(title, _ratios(results[a][figure], results[b][figure]), *goal)
        for title, figure, a, b, *goal in _RATIOS
        if a in results and b in results
    ]
    growth = []
    if own := results.get("ours"):
        growth = [_growth(title, own) for title in GROWTH]
        targets += [_verdict(title, own[figure], "at most", goal) for title, figure, goal in _OWN]
    sections = [
        (["", *_COLUMNS.values()], contenders),
        (["", "Result", "Goal", "Met"], targets),
        (["Ten times the work", "Time grows by", "MiB above idle", "At ten times"], growth),
    ]
    return "\n\n".join(_table(header, rows) for header, rows in sections if rows)


def table_by_broker(rows, figures_by_broker):
    def cell(value, bound, goal):
        is_met = not bound or _COMPARE[bound](value, goal)
        return _number(value, value) + ("" if is_met else " **(missed)**")

    rows = [
        [
            title,
            *(cell(figures[name], bound, goal) for figures in figures_by_broker.values()),
            f"{bound} {goal}" if bound else "",
        ]
        for title, name, bound, goal in rows
    ]
    return _table(["", *figures_by_broker, "Goal"], rows)


def table_of_calls(figures):
    rows = [
        _verdict(title, figures[kind], "at most", long_jobs.GOAL_MICROSECONDS)
        for kind, title in long_jobs.TITLES.items()
    ]
    return _table(["", "µs a call", "Goal", "Met"], rows)


def draw_chart(results, path):
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    rounds = {c.title: results[key]["rate"] for key, c in CONTENDERS.items()}
    titles = sorted(rounds, key=lambda title: statistics.median(rounds[title]))
    medians = [statistics.median(rounds[title]) for title in titles]
    colours = ["#1f6feb" if title.startswith("Ours") else "#8b949e" for title in titles]
    figure = Figure(figsize=(8, 4), layout="constrained")
    axes = figure.subplots()
    axes.bar_label(axes.barh(titles, medians, color=colours), fmt="{:,.0f}", padding=3)
    axes.set_xlabel("No-op jobs per second, median")
    axes.spines[["top", "right"]].set_visible(False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "bench"}):
        figure.savefig(path, metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))


def _ratios(dividends, divisors):
    return list(map(operator.truediv, dividends, divisors))


def _growth(title, own):
    slowdown = _ratios(own[f"{title}: seconds at 10"], own[f"{title}: seconds at 1"])
    memory = [own[f"{title}: MiB at {factor}"] for factor in (1, 10)]
    return [title, *map(_spread, [slowdown, *memory])]


def _verdict(title, values, bound, goal):
    if goal is None:
        return [title, _spread(values), "", ""]
    is_met = _COMPARE[bound](statistics.median(values), goal)
    return [title, _spread(values), f"{bound} {goal}", "yes" if is_met else "**no**"]


def _spread(values):
    if not values:
        return ""
    median = statistics.median(values)
    return "{} ({} to {})".format(*(_number(n, median) for n in (median, min(values), max(values))))


def _number(value, typical):
    digits = 0 if abs(typical) >= 20 else 1 if abs(typical) >= 3 else 2
    return f"{value:,.{digits}f}"


def _table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
