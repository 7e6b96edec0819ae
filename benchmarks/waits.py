"""One worker with 100,000 jobs waiting for an hour, through one whole round of their hops."""

import collections
import contextlib
import itertools
import statistics
import time
from datetime import datetime

import psutil

from benchmarks.milvaion import Ours, OursOnKafka
from benchmarks.site import Site
from tests.support.broker import HOPS
from tests.support.processes import Sandbox

WAITING_JOBS = 100_000
BROKERS = {
    "RabbitMQ, classic": (Ours, "classic"),
    "RabbitMQ, quorum": (Ours, "quorum"),
    "Kafka": (OursOnKafka, "classic"),
}
ROWS = [
    ("A new job starts, p50, ms", "p50", "at most", 100),
    ("A new job starts, p99, ms", "p99", "at most", 100),
    ("A new job starts, the slowest, ms", "slowest", "at most", 100),
    ("A 1 s retry starts, the earliest, s", "earliest_retry", "at least", 1),
    ("A 1 s retry starts, the latest, s", "latest_retry", "at most", 2),
    ("The worker's peak RSS above idle, MB", "added_mb", "at most", 20),
    ("The worker's CPU, % of a core", "cpu", "at most", 50),
    ("Longest time without a status, s", "silence", "at most", 240),
]
_BATCH = 50
_PAUSE_BETWEEN_JOBS = 0.2


def measure(broker, count=WAITING_JOBS):
    contender_type, queue_type = BROKERS[broker]
    contender = contender_type(title=broker, backlog=count, names=2, jobs_per_process=0)
    with (
        contextlib.closing(Sandbox()) as sandbox,
        contender.running(Site(sandbox, queue_type)) as running,
    ):
        idle_mb = _worker_mb(running.launch)
        deferred_at = _defer(running, count)
        time.sleep(max(0, deferred_at[0] + HOPS[-1] - time.monotonic()))
        figures = _probe(running, seconds=HOPS[-1])
        figures["added_mb"] = figures.pop("peak_mb") - idle_mb
        ended_at = time.time()
        running.launch.process.destroy()
        return figures | {"silence": _longest_silence(running.read_statuses(), ended_at)}


def _defer(running, count):
    """As fast as the worker takes them, but with no deep backlog, which costs memory of its own."""
    launch = running.launch
    for sent in range(count):
        if sent % _BATCH == 0:
            launch.wait_until(lambda sent=sent: launch.count_times() >= sent - _BATCH, "a batch")
        running.send("defer", name_number=0)
    return launch.times(count)


def _probe(running, seconds):
    """Sends new jobs of both names, and after every ten a job that is retried after 1 s."""
    launch, latencies, retries, peak_mb = running.launch, [], [], 0
    began, cpu_before = time.monotonic(), launch.cpu_seconds()
    while time.monotonic() < began + seconds:
        for _ in range(10):
            running.send("nothing")
            time.sleep(_PAUSE_BETWEEN_JOBS)
            latencies.append(1000 * (launch.times(1)[0] - running.sent_at))
        running.send("retry", name_number=0)
        failed_at, retried_at = launch.times(2)
        retries.append(retried_at - failed_at)
        peak_mb = max(peak_mb, _worker_mb(launch))
    return {
        "cpu": 100 * (launch.cpu_seconds() - cpu_before) / (time.monotonic() - began),
        "p50": statistics.median(latencies),
        "p99": statistics.quantiles(latencies, n=100, method="inclusive")[98],
        "slowest": max(latencies),
        "earliest_retry": min(retries),
        "latest_retry": max(retries),
        "peak_mb": peak_mb,
    }


def _worker_mb(launch):
    """Without its jobs' processes, whose number varies with the load."""
    return psutil.Process(launch.process.pid).memory_info().rss / 1e6


def _longest_silence(statuses, ended_at):
    """Between two statuses of a job that has not ended, or since its last."""
    times, ended = collections.defaultdict(list), set()
    for status in statuses:
        sent_at = datetime.fromisoformat(status["messageTimestamp"]).timestamp()
        times[status["occurrenceId"]].append(sent_at)
        if status.get("endTime"):
            ended.add(status["occurrenceId"])
    return max(
        later - earlier
        for occurrence_id in times.keys() - ended
        for earlier, later in itertools.pairwise([*times[occurrence_id], ended_at])
    )
