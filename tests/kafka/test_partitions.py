"""Order and parallelism within a partition, and a worker that is full."""

import pytest

from tests.support.jobs import succeed, wait_at
from tests.support.kafka_broker import ON_FIRST, ON_SECOND
from tests.support.messages import Status


def app_with(gate):
    def app(worker):
        worker.add_job("ExportJob", wait_at(gate))
        worker.add_job("MailJob", succeed)

    return app


@pytest.mark.parametrize("limit", [1, 3])
def test_a_partition_runs_up_to_its_limit_and_holds_up_no_other(
    scheduler, broker, start_worker, gate, limit
):
    start_worker(app_with(gate), kafka=broker.options(max_in_flight_per_partition=limit))
    exports = [scheduler.dispatch("ExportJob", job_id=ON_FIRST, priority=n) for n in range(6)]
    for export in exports[:limit]:
        export.wait_until_running()

    other = scheduler.dispatch("MailJob", job_id=ON_SECOND).wait_until_finished()

    assert other.status is Status.COMPLETED
    assert [export for export in exports if export.starts] == exports[:limit]
    gate.open()
    assert {export.wait_until_finished().status for export in exports} == {Status.COMPLETED}
    if limit == 1:
        starts = [export.starts[0].time("startTime") for export in exports]
        assert starts == sorted(starts)


@pytest.mark.real_kafka
def test_a_second_worker_gets_its_share_of_jobs_and_not_just_the_retries(
    scheduler, broker, start_worker, gate
):
    start_worker(app_with(gate))
    broker.wait_until_shared_by(1)
    start_worker(app_with(gate))
    broker.wait_until_shared_by(2)

    mails = [scheduler.dispatch("MailJob", job_id=job_id) for job_id in (ON_FIRST, ON_SECOND)]

    assert len({mail.wait_until_running()["instanceId"] for mail in mails}) == 2


@pytest.mark.real_kafka
def test_a_full_worker_pauses_and_keeps_its_place_in_the_group(
    scheduler, broker, start_worker, gate
):
    impatient = {"max.poll.interval.ms": 3000, "session.timeout.ms": 3000, "debug": "cgrp,topic"}
    worker = start_worker(
        app_with(gate),
        kafka=broker.options(
            max_in_flight_per_partition=1, client_config=impatient | {"log_level": 7}
        ),
        job_heartbeat_interval=0.5,
    )
    broker.wait_until_shared_by(1)
    slow = scheduler.dispatch("ExportJob", job_id=ON_FIRST)
    slow.wait_until_running()
    # Together they are more than the worker buffers for a partition.
    behind = [
        scheduler.dispatch("MailJob", job_id=ON_FIRST, description="x" * 460_000) for _ in range(10)
    ]
    worker.wait_for_output(f"Pause {broker.jobs} [0]")
    joins = worker.output.count("Joining group")

    slow.wait_for_job_heartbeats(8)  # Longer than max.poll.interval.ms.
    gate.open()
    behind.append(scheduler.dispatch("MailJob", job_id=ON_FIRST))

    assert [len(each.wait_until_finished().starts) for each in (slow, *behind)] == [1] * 12
    assert worker.output.count("Joining group") == joins > 0
    # Without the seek, a resumed partition lies idle for up to a second.
    assert f"Seek {broker.jobs} [0]" in worker.output
