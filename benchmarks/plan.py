"""Who runs, and what is measured in each round."""

from dataclasses import replace

from benchmarks import measurements, slow_calls
from benchmarks.milvaion import Floor, Ours, OursOnKafka
from benchmarks.peers import RQ, Celery, Dramatiq

CONTENDERS = {
    "fresh": Ours(title="Ours, fresh fork per job", backlog=3000),
    "reused": Ours(title="Ours, reused processes", backlog=10_000, jobs_per_process=0),
    "shared": Ours(title="Ours, async in a shared process", backlog=10_000, concurrency=100),
    "spawn": Ours(
        title="Ours, a new interpreter per job", backlog=40, isolation="spawn", pause=0.4
    ),
    "floor": Floor(title="The floor: bare aio-pika", backlog=10_000),
    "rq": RQ(title="RQ worker pool", backlog=600),
    "celery": Celery(title="Celery, reporting", backlog=3000),
    "celery-fresh": Celery(
        title="Celery, reporting, one task per child",
        backlog=40,
        flags=("--max-tasks-per-child=1",),
    ),
    "celery-plain": Celery(title="Celery (no statuses)", backlog=5000, reports=False),
    "dramatiq": Dramatiq(title="Dramatiq (no statuses, threads)", backlog=10_000),
    "kafka-fresh": OursOnKafka(title="Ours on Kafka, fresh fork", backlog=3000),
    "kafka-reused": OursOnKafka(title="Ours on Kafka, reused", backlog=10_000, jobs_per_process=0),
}
LARGE_APPS = {
    "heap": Ours(title="Ours, 500 MB warmed", backlog=1000, warm_mb=500),
    "rq-heap": RQ(title="RQ, 500 MB warmed", backlog=200, warm_mb=500),
    "libraries": Ours(title="Ours, Django and scikit-learn", backlog=1000, has_libraries=True),
    "rq-libraries": RQ(title="RQ, Django and scikit-learn", backlog=300, has_libraries=True),
}
FIRST_RELEASE = {
    f"first-{key}": replace(ours, title=f"{ours.title}, first release", is_first_release=True)
    for key, ours in (CONTENDERS | LARGE_APPS).items()
    if key in ("fresh", "reused", "kafka-fresh", "kafka-reused", "heap", "libraries")
}
"""These run only when they are asked for, to show that nothing has become slower."""
IN_ROUNDS = [*CONTENDERS, *LARGE_APPS, "calls", "ours"]

GROWTH = {
    "Backlog, 1,000 to 10,000 jobs": lambda n: ({}, {"count": 1000 * n}),
    "Job names, 20 to 200, with 10 jobs each": lambda n: ({"names": 20 * n}, {"count": 200 * n}),
    "Parallel jobs, 16 to 160": lambda n: ({"slots": 16 * n}, {"count": 16 * n, "kind": "sleep"}),
    "Payload, 100 kB to 1 MB": lambda n: ({}, {"count": 200, "padding": "x" * 100_000 * n}),
    "Log lines per job, 1,000 to 10,000": lambda n: ({}, {"count": 8, "lines": 1000 * n}),
}
"""For a factor: the changes to the worker, and the work."""


def measure(site, key):
    if key == "calls":
        return slow_calls.measure(site)
    return _examine(site) if key == "ours" else _compare(site, key)


def _compare(site, key):
    contender = (CONTENDERS | LARGE_APPS | FIRST_RELEASE)[key]
    with contender.running(site) as running:
        yield "pss_idle", running.launch.pss_mib()
        if key.removeprefix("first-") in CONTENDERS:
            yield from zip(("p50", "p99"), measurements.latency_ms(running), strict=True)
        yield from measurements.drain(running).items()
    if key in CONTENDERS and not isinstance(contender, Floor):
        with contender.running(site, slots=16) as running:
            yield "pss_asleep", measurements.pss_asleep(running)


def _examine(site):
    """What is measured of this worker alone."""
    ours = CONTENDERS["fresh"]
    with ours.running(site) as running:
        yield "idle_cpu", measurements.idle_cpu_percent(running)
        yield "cpu_overhead", measurements.cpu_overhead_percent(running)
        yield "cancel", measurements.cancel_ms(running)
    with ours.running(site, slots=100, memory_limit_mb=50, warm_mb=100) as running:
        yield "limited_cpu", measurements.asleep_cpu_percent(running)
    for title, scaled in GROWTH.items():
        for factor in (1, 10):
            changes, work = scaled(factor)
            with ours.running(site, **changes) as running:
                seconds, mib = measurements.seconds_and_added_mib(running, **work)
            yield f"{title}: seconds at {factor}", seconds
            yield f"{title}: MiB at {factor}", mib
