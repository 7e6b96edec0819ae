"""Two instances with a backlog of 10,000 on one key: behind a rate, and behind one long job."""

import bisect
import contextlib
import itertools
import statistics
import time

from benchmarks.milvaion import Ours, OursOnKafka
from benchmarks.site import Launch, Site
from tests.support.processes import Sandbox

BACKLOG = 10_000
BROKERS = {"RabbitMQ": Ours, "Kafka": OursOnKafka}
ROWS = [
    ("Rate: the most starts in any second", "most_starts", "at most", 50),
    ("Rate: share used by the backlog, %", "used", "at least", 90),
    ("Rate: time to take the backlog off the queue, s", "rate_intake", None, None),
    ("Rate: Redis calls for each job", "rate_calls", None, None),
    ("Rate: republishes for each job", "rate_republishes", None, None),
    ("Concurrency: overlapping runs", "overlaps", "at most", 0),
    ("Concurrency: a freed place is taken, p50, ms", "p50", "at most", 100),
    ("The same, p99, ms", "p99", "at most", 100),
    ("The same, the slowest, ms", "slowest", "at most", 100),
    ("Concurrency: the place is unused for over 100 ms, s in all", "idle_seconds", None, None),
    ("Concurrency: time to take the backlog off the queue, s", "concurrency_intake", None, None),
    ("Concurrency: Redis calls for each job", "concurrency_calls", None, None),
    ("Concurrency: republishes for each job", "concurrency_republishes", None, None),
    ("Another key or name starts, the slowest, ms", "others", "at most", 1000),
]
_RATE = 50
_RATE_JOB, _CONCURRENCY_JOB, _PLAIN_JOB = range(3)
_MARKERS = 50
"""Jobs of another key that follow the backlog, enough for each of Kafka's partitions."""
_JOB_SECONDS = 0.015
_PAUSE_BETWEEN_PROBES = 0.5
_GIVE_UP_AFTER = 1800


def measure(broker, backlog=BACKLOG):
    with contextlib.closing(Sandbox()) as sandbox:
        site = Site(sandbox)
        with _Fleet(site, BROKERS[broker]) as fleet:
            figures = _behind_a_rate(fleet, backlog)
        with _Fleet(site, BROKERS[broker]) as fleet:
            figures |= _behind_a_long_job(fleet, backlog)
    return figures | {"others": max(figures["rate_others"], figures["concurrency_others"])}


def _behind_a_rate(fleet, backlog):
    fleet.send_backlog(_RATE_JOB, backlog)
    costs = fleet.probe_until_done(_RATE_JOB, backlog)
    starts = [began for began, _ in fleet.runs_of("hot")]
    return {
        "most_starts": max(bisect.bisect(starts, at + 1) - n for n, at in enumerate(starts)),
        "used": 100 * (backlog - _RATE) / (starts[-1] - starts[0]) / _RATE,
        **{f"rate_{name}": value for name, value in costs.items()},
    }


def _behind_a_long_job(fleet, backlog):
    """The long job ends once all the others are held."""
    fleet.sender.send("hot", _CONCURRENCY_JOB, blocks=True)
    fleet.wait_for_first_start()
    fleet.send_backlog(_CONCURRENCY_JOB, backlog, seconds=_JOB_SECONDS)
    fleet.journal.with_suffix(".open").touch()
    costs = fleet.probe_until_done(_CONCURRENCY_JOB, backlog + 1)
    gaps = [1000 * (b[0] - a[1]) for a, b in itertools.pairwise(fleet.runs_of("hot"))]
    return {
        "overlaps": sum(gap < 0 for gap in gaps),
        "p50": statistics.median(gaps),
        "p99": statistics.quantiles(gaps, n=100, method="inclusive")[98],
        "slowest": max(gaps),
        "idle_seconds": sum(gap for gap in gaps if gap > 100) / 1000,
        **{f"concurrency_{name}": value for name, value in costs.items()},
    }


class _Fleet(contextlib.ExitStack):
    def __init__(self, site, contender_type):
        super().__init__()
        self.journal = site.sandbox.new_directory("journal") / "runs"
        self.journal.touch()
        self._redis = site.redis.client()
        self._launches = []
        self.sender = sender = contender_type(
            title="",
            backlog=0,
            names=3,
            jobs_per_process=0,
            app="benchmarks.apps.limited",
            variables={"BENCH_LIMITS_JOURNAL": self.journal, "BENCH_RATE": f"{_RATE}/s"},
        )
        sender.site, sender.sent = site, 0
        self.callback(site.clear)
        for _ in range(2):
            sender.launch = Launch(site)
            self._launches.append(sender.launch)
            sender.launch.name = self._launches[0].name
            sender.start()
            self.callback(sender.launch.process.destroy)
        time.sleep(10)  # Kafka shares the partitions out, and stops taking records for inherited.
        self._redis.config_resetstat()

    def send_backlog(self, name_number, count, **data):
        """Returns once the instances have taken it off the queue.

        Jobs whose wait ends meanwhile join the queue behind it, so the markers go twice.
        """
        began = time.monotonic()
        for _ in range(count):
            self.sender.send("hot", name_number, **data)
        for kind in ("first-marker", "second-marker"):
            self._pass_markers(kind, name_number)
        self._intake_seconds = time.monotonic() - began

    def _pass_markers(self, kind, name_number):
        for _ in range(_MARKERS):
            self.sender.send(kind, name_number)
        self.sender.flush()
        self._wait_until(lambda: self.count_runs(kind) == _MARKERS, "the end of the backlog")

    def probe_until_done(self, name_number, count):
        """Meanwhile it sends jobs of the same name with other keys, and of another name."""
        sent_at, deadline = {}, time.monotonic() + _GIVE_UP_AFTER
        while self.count_runs("hot") < count:
            assert time.monotonic() < deadline, "The backlog has not run."
            for number in (name_number, _PLAIN_JOB):
                self.sender.send(kind := f"probe-{len(sent_at)}", number)
                self.sender.flush()
                sent_at[kind] = self.sender.sent_at
            time.sleep(_PAUSE_BETWEEN_PROBES)
        self._wait_until(lambda: sent_at.keys() <= self._runs().keys(), "the probes")
        runs, calls = self._runs(), self._redis.info("commandstats")
        return {
            "others": 1000 * max(runs[kind][0][0] - at for kind, at in sent_at.items()),
            "calls": calls["cmdstat_evalsha"]["calls"] / count,
            "republishes": self.journal.with_suffix(".republished").stat().st_size / count,
            "intake": self._intake_seconds,
        }

    def wait_for_first_start(self):
        self._wait_until(
            lambda: any(": started" in it.process.output for it in self._launches), "it"
        )

    def count_runs(self, kind):
        return self.journal.read_text().count(f"{kind} ")

    def _wait_until(self, check, what):
        self._launches[0].wait_until(check, what)

    def runs_of(self, kind):
        return sorted(self._runs().get(kind, ()))

    def _runs(self):
        runs = {}
        for line in self.journal.read_text().splitlines():
            kind, *times = line.split()
            runs.setdefault(kind, []).append(tuple(map(float, times)))
        return runs
