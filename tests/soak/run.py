"""Keeps one worker under a steady load, and reads its memory each minute."""

import random
import time

from tests.chaos.app import make_app
from tests.chaos.plan import draw_jobs
from tests.soak.memory import MemoryProbe

JOBS_PER_SECOND = 30


def soak(site, minutes):
    """Yields a `Reading` at the start and after each minute."""
    probe = MemoryProbe(site.sandbox.new_directory("memory") / "readings.jsonl")
    add_jobs = make_app(site.journal, "soak")

    def app(worker):
        add_jobs(worker)
        probe.install()

    def take_reading():
        taken = len(probe.read())
        worker.send_signal(probe.SIGNAL)
        return site.waiter.until(lambda: probe.read()[taken:], "a reading")[0]

    worker = site.workers.start_app(
        app, max_parallel_jobs=16, jobs_per_process=0, wait_heartbeat_interval=5
    )
    yield take_reading()
    dice, began = random.Random(1), time.monotonic()
    for second in range(60 * minutes):
        for number, job in enumerate(draw_jobs(dice, JOBS_PER_SECOND)):
            time.sleep(max(0, began + second + number / JOBS_PER_SECOND - time.monotonic()))
            site.scheduler.try_to_dispatch(job)
        site.scheduler.cancel_running_jobs()
        site.scheduler.cancel_waiting_jobs(listeners=1)
        if second % 60 == 59:
            yield take_reading()
