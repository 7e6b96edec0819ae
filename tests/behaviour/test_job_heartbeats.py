"""The Running statuses that keep the scheduler from calling a run a zombie."""

import pytest

from tests.support.jobs import fail, wait_at
from tests.support.messages import Status


def test_a_job_beats_while_it_runs_and_while_it_waits_for_a_retry(scheduler, start_worker, gate):
    def app(worker):
        worker.add_job("ExportJob", wait_at(gate))
        worker.add_job("MailJob", fail, base_retry_delay=600)

    start_worker(app, job_heartbeat_interval=0.1)
    running, waiting = scheduler.dispatch("ExportJob"), scheduler.dispatch("MailJob")
    waiting.wait_for_log("Retrying in 600s")

    for occurrence in (running, waiting):
        beat = occurrence.wait_for_job_heartbeats(3)
        assert (beat["status"], beat["jobId"]) == (Status.RUNNING, occurrence.job_id)


def test_no_beat_follows_the_final_status_which_it_would_erase(scheduler, start_worker, gate):
    worker = start_worker(
        lambda worker: worker.add_job("ExportJob", wait_at(gate)), job_heartbeat_interval=0.002
    )
    occurrences = [scheduler.dispatch("ExportJob") for _ in range(30)]
    running = scheduler.wait_until(lambda: [o for o in occurrences if o.starts], "a job to start")
    running[0].wait_for_job_heartbeats(3)

    gate.open()
    for occurrence in occurrences:
        occurrence.wait_until_finished()
    worker.stop()

    assert {occurrence.status for occurrence in occurrences} == {Status.COMPLETED}


@pytest.mark.slow
@pytest.mark.parametrize("transport", ["memory"])  # It is slow, and no broker has a part in it.
def test_a_short_zombie_timeout_beats_the_interval(scheduler, start_worker, gate):
    start_worker(
        lambda worker: worker.add_job("ExportJob", wait_at(gate)), job_heartbeat_interval=3600
    )
    relaxed = scheduler.dispatch("ExportJob")
    relaxed.wait_until_running()

    # The shortest that the scheduler has, so the first beat takes a third of a minute.
    scheduler.dispatch("ExportJob", zombieTimeoutMinutes=1).wait_for_job_heartbeats(1)

    assert relaxed.job_heartbeats == []
