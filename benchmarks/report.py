"""The figures as Markdown tables and a chart."""

import operator
import statistics

from benchmarks import long_jobs
from benchmarks.plan import CONTENDERS, FIRST_RELEASE, GROWTH, LARGE_APPS

_DRAIN = {"rate": "No-op jobs/s", "cpu": "CPU, ms a job", "pss_idle": "PSS idle, MiB"}
_COLUMNS = _DRAIN | {"pss_asleep": "PSS, 16 asleep", "p50": "Latency p50, ms", "p99": "p99, ms"}
_RATIOS = [
    ("Fresh fork, to RQ", "fresh", "rq"),
    ("The same, with 500 MB warmed", "heap", "rq-heap"),
    ("The same, with Django and scikit-learn", "libraries", "rq-libraries"),
    ("Reused processes, to reporting Celery", "reused", "celery"),
    ("Reused processes, to the floor", "reused", "floor"),
    ("A shared process, to the floor", "shared", "floor"),
]
_OWN = {
    "cpu_overhead": "8 CPU-bound jobs, % over a bare pool",
    "idle_cpu": "Idle CPU, % of a core",
    "limited_cpu": "100 jobs asleep under `memory_limit_mb`, % of a core",
    "cancel": "Cancel to the job's `finally`, ms",
}
_CALLERS = {"Ours, in a shared process": "", "Plain asyncio": "plain_"}


def parts(results):
    """The tables by their marks in the page. `results[key][figure]` lists the rounds' values."""
    rates = [
        [title, spread(ratios(results[a]["rate"], results[b]["rate"]))]
        for title, a, b in _RATIOS
        if a in results and b in results
    ]
    found = {
        "figures": _of_contenders(CONTENDERS, _COLUMNS, results),
        "ratios": table(["", "Times the rate"], rates),
        "large apps": _of_contenders(LARGE_APPS, _DRAIN, results),
        "first release": _of_contenders(FIRST_RELEASE, _COLUMNS, results),
    }
    if calls := results.get("calls"):
        rows = [
            [title, spread(calls[f"{prefix}seconds"]), spread(calls[f"{prefix}mib"])]
            for title, prefix in _CALLERS.items()
        ]
        found["slow calls"] = table(["", "Seconds", "Peak PSS, MiB"], rows)
    if own := results.get("ours"):
        header = ["Ten times the work", "Time grows by", "MiB above idle", "At ten times"]
        found["overheads"] = table(["", "Result"], [[t, spread(own[f])] for f, t in _OWN.items()])
        found["growth"] = table(header, [_growth(title, own) for title in GROWTH])
    return {mark: text for mark, text in found.items() if text}


def table_by_broker(rows, figures_by_broker):
    cells = [
        [title, *(_number(figures[name], figures[name]) for figures in figures_by_broker.values())]
        for title, name, *_ in rows
    ]
    return table(["", *figures_by_broker], cells)


def table_of_calls(figures):
    rows = [[title, spread(figures[kind])] for kind, title in long_jobs.TITLES.items()]
    return table(["", "µs a call"], rows)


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


def ratios(dividends, divisors):
    return list(map(operator.truediv, dividends, divisors))


def _growth(title, own):
    slowdown = ratios(own[f"{title}: seconds at 10"], own[f"{title}: seconds at 1"])
    memory = [own[f"{title}: MiB at {factor}"] for factor in (1, 10)]
    return [title, *map(spread, [slowdown, *memory])]


def _of_contenders(contenders, columns, results):
    rows = [
        [contender.title, *(spread(results[key].get(figure)) for figure in columns)]
        for key, contender in contenders.items()
        if key in results
    ]
    return table(["", *columns.values()], rows)


def spread(values):
    if not values:
        return ""
    median = statistics.median(values)
    return "{} ({} to {})".format(*(_number(n, median) for n in (median, min(values), max(values))))


def _number(value, typical):
    digits = 0 if abs(typical) >= 20 else 1 if abs(typical) >= 3 else 2
    return f"{value:,.{digits}f}"


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines) if rows else ""
