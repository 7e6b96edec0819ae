"""Several instances of one worker."""

import json
import signal

import pytest

from tests.support.jobs import succeed, wait_at
from tests.support.messages import Kind


@pytest.mark.parametrize("transport", ["rabbitmq"])
def test_replicas_share_the_worker_id_and_the_jobs(scheduler, start_two, gate):
    def app(worker):
        worker.add_job("ExportJob", wait_at(gate))

    replicas = start_two(app)

    occurrences = [scheduler.dispatch("ExportJob") for _ in range(8)]
    starts = [occurrence.wait_until_running() for occurrence in occurrences]
    gate.open()
    for replica in replicas:
        replica.stop()

    instances = {registration["instanceId"] for registration in scheduler.registrations}
    assert len(instances) == 2
    assert {start["instanceId"] for start in starts} == instances
    assert [occurrence.log_messages.count("started") for occurrence in occurrences] == [1] * 8


def instances_that_registered(scheduler, total):
    return {r["instanceId"] for r in scheduler.registrations if r["maxParallelJobs"] == total}


def wait_for_capacity(scheduler, total, **of_jobs):
    """The scheduler goes by the registration that came last."""

    def read_latest():
        latest = scheduler.registrations[-1]
        configs = json.loads(latest["metadata"])["JobConfigs"]
        return latest["maxParallelJobs"], {c["JobType"]: c["MaxParallelJobs"] for c in configs}

    scheduler.wait_for(Kind.REGISTRATION)
    scheduler.wait_until(lambda: read_latest() == (total, of_jobs), f"a capacity of {total}")


def two_jobs(worker):
    worker.add_job("MailJob", succeed)
    worker.add_job("ExportJob", succeed, max_parallel_jobs=1)


@pytest.mark.parametrize("transport", ["rabbitmq"])
def test_the_registered_capacity_follows_the_live_instances(scheduler, start_worker, mortal):
    # No registration is due by the clock, and a stopped instance would count for ten minutes.
    options = {"heartbeat_interval": 60, "claim_timeout": 600}
    start_worker(two_jobs, max_parallel_jobs=4, **options)
    wait_for_capacity(scheduler, 4, MailJob=4, ExportJob=1)

    stopped = start_worker(two_jobs, wait=False, max_parallel_jobs=2, **options)
    killed = start_worker(two_jobs, max_parallel_jobs=8, jobs="MailJob", **options | mortal)
    wait_for_capacity(scheduler, 14, MailJob=14, ExportJob=2)
    # Its claim_timeout is shorter than the others' rounds, so they could miss it altogether.
    scheduler.wait_until(
        lambda: len(instances_that_registered(scheduler, 14)) == 3, "each instance to count all"
    )

    killed.send_signal(signal.SIGKILL)
    wait_for_capacity(scheduler, 6, MailJob=6, ExportJob=2)

    stopped.stop()
    wait_for_capacity(scheduler, 4, MailJob=4, ExportJob=1)


@pytest.mark.parametrize("transport", ["rabbitmq"])
def test_fleet_capacity_overrides_the_count(scheduler, start_worker):
    start_worker(two_jobs, max_parallel_jobs=4, fleet_capacity=40)

    wait_for_capacity(scheduler, 40, MailJob=40, ExportJob=10)
