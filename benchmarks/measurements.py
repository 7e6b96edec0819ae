"""Each takes one round's figures from one contender."""

import multiprocessing
import os
import random
import statistics
import time

from benchmarks.apps.work import burn

_LATENCY_SAMPLES = 200
_IDLE_SECONDS = 10
_CPU_JOBS = 8


def queue_backlog(contender, count, kind="nothing", **data):
    with contender.launch.frozen():
        for _ in range(count):
            contender.send(kind, **data)
        contender.flush()


def drain(contender):
    """Jobs a second, from the handlers' own times, and the ms of CPU that each job took."""
    count, launch = contender.backlog, contender.launch
    before = launch.cpu_seconds_with_ended()
    queue_backlog(contender, count)
    times = launch.times(count)[count // 10 :]  # The first tenth is warm-up.
    contender.wait_until_reported()
    cpu_seconds = launch.cpu_seconds_with_ended() - before
    return {"rate": (len(times) - 1) / (times[-1] - times[0]), "cpu": 1000 * cpu_seconds / count}


def latency_ms(contender):
    """From dispatch to the handler's first line on an idle worker: p50 and p99."""
    pauses, samples = random.Random(0), []
    for _ in range(min(_LATENCY_SAMPLES, contender.backlog)):
        contender.send("nothing")
        time.sleep(pauses.uniform(contender.pause, 2 * contender.pause))
        samples.append(1000 * (contender.launch.times(1)[0] - contender.sent_at))
    return statistics.median(samples), statistics.quantiles(samples, n=100, method="inclusive")[98]


def pss_asleep(contender):
    _fill_with_sleepers(contender)
    return contender.launch.pss_mib()


def asleep_cpu_percent(contender):
    """Over a whole heartbeat interval, which holds each of the worker's periodic costs."""
    _fill_with_sleepers(contender)
    return idle_cpu_percent(contender, seconds=30)


def idle_cpu_percent(contender, seconds=_IDLE_SECONDS):
    before = contender.launch.cpu_seconds()
    time.sleep(seconds)
    return 100 * (contender.launch.cpu_seconds() - before) / seconds


def cpu_overhead_percent(contender):
    """Against a bare pool with a process for each core in use, timed before and after."""
    cores = min(contender.slots, os.cpu_count())
    before, began = _bare_seconds(cores), time.monotonic()
    for _ in range(_CPU_JOBS):
        contender.send("burn")
    took = contender.launch.times(_CPU_JOBS)[-1] - began
    return 100 * (took / statistics.mean([before, _bare_seconds(cores)]) - 1)


def cancel_ms(contender):
    """From the cancel's publication to the `finally` of a sleeping job."""
    redis, samples = contender.site.redis.client(), []
    for _ in range(20):
        contender.send("sleep")
        contender.launch.times(1)
        began = time.monotonic()
        contender.cancel_last(redis)
        samples.append(1000 * (contender.launch.times(1)[0] - began))
    return statistics.median(samples)


def seconds_and_added_mib(contender, count, kind="nothing", **data):
    """Until the last handler has noted its time, and the peak PSS above idle."""
    idle = contender.launch.pss_mib()
    queue_backlog(contender, count, kind, **data)
    began = time.monotonic()
    ended, peak = end_and_peak_mib(contender.launch, count)
    return ended - began, peak - idle


def end_and_peak_mib(launch, count):
    peak = sampled_at = 0.0

    def is_done():
        nonlocal peak, sampled_at
        has_all = launch.count_times() >= count
        if has_all or time.monotonic() > sampled_at + 0.25:  # A sample costs CPU.
            peak, sampled_at = max(peak, launch.pss_mib()), time.monotonic()
        return has_all

    launch.wait_until(is_done, f"{count} job(s)")
    return launch.times(count)[-1], peak


def _fill_with_sleepers(contender):
    for _ in range(contender.slots):
        contender.send("sleep")
    contender.launch.times(contender.slots)
    time.sleep(0.5)


def _bare_seconds(cores):
    with multiprocessing.get_context("spawn").Pool(cores) as pool:
        pool.starmap(time.sleep, [(0.2,)] * cores, chunksize=1)
        began = time.monotonic()
        pool.starmap(burn, [()] * _CPU_JOBS, chunksize=1)
        return time.monotonic() - began
