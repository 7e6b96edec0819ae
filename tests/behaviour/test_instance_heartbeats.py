"""What an instance says about its load."""

import subprocess
import sys

import pytest

from tests.support.jobs import succeed, wait_at
from tests.support.messages import Kind

BUSY_AND_LARGE = "ballast = b'x' * 150_000_000\nwhile True: pass"


def wait_for_job_count(scheduler, count):
    scheduler.wait_until(
        lambda: [beat["currentJobs"] for beat in scheduler.heartbeats[-1:]] == [count],
        f"the latest heartbeat to count {count} jobs",
    )


def test_an_idle_instance_keeps_beating(scheduler, start_worker):
    start_worker(lambda worker: worker.add_job("MailJob", succeed), heartbeat_interval=0.1)

    beats = scheduler.wait_for(Kind.HEARTBEAT, 5)

    instance_id = scheduler.registrations[0]["instanceId"]
    assert {(b["instanceId"], b["currentJobs"], b["isStopping"]) for b in beats} == {
        (instance_id, 0, False)
    }
    assert beats[0].time("timestamp") < beats[-1].time("timestamp")
    assert beats[-1]["memoryBytes"] > 10_000_000


def test_the_last_change_of_the_job_count_is_always_sent(scheduler, start_worker, gate):
    """The scheduler holds jobs back for as long as it believes that the worker is full."""
    # Longer than any wait here, so only a change can have caused a heartbeat.
    start_worker(lambda worker: worker.add_job("ExportJob", wait_at(gate)), heartbeat_interval=60)

    for _ in range(3):
        scheduler.dispatch("ExportJob")
    wait_for_job_count(scheduler, 3)

    gate.open()
    wait_for_job_count(scheduler, 0)


@pytest.mark.posix_only  # Asked for another process's CPU time, Wine gives the caller's own.
def test_cpu_and_memory_include_what_a_job_has_started(scheduler, start_worker):
    def app(worker):
        @worker.job("RenderJob")
        def render(ctx):
            subprocess.run([sys.executable, "-c", BUSY_AND_LARGE], check=True)

    start_worker(app, heartbeat_interval=0.5)
    idle = scheduler.wait_for_heartbeat(lambda beat: beat["cpuUsagePercent"] < 10)

    occurrence = scheduler.dispatch("RenderJob")
    scheduler.wait_for_heartbeat(lambda beat: beat["memoryBytes"] > idle["memoryBytes"] + 130e6)
    scheduler.wait_for_heartbeat(lambda beat: beat["cpuUsagePercent"] > 25)

    occurrence.cancel()
    scheduler.wait_for_heartbeat(lambda beat: beat["memoryBytes"] < idle["memoryBytes"] + 50e6)
