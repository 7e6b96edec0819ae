"""Several instances of one worker."""

from tests.support.jobs import wait_at
from tests.support.messages import Kind


def test_replicas_share_the_worker_id_and_the_jobs(scheduler, start_worker, gate):
    def app(worker):
        worker.add_job("ExportJob", wait_at(gate))

    replicas = [start_worker(app, wait=False) for _ in range(2)]
    registrations = scheduler.wait_for(Kind.REGISTRATION, 2)

    occurrences = [scheduler.dispatch("ExportJob") for _ in range(8)]
    starts = [occurrence.wait_until_running() for occurrence in occurrences]
    gate.open()
    for replica in replicas:
        replica.stop()

    instances = {registration["instanceId"] for registration in registrations}
    assert len(instances) == 2
    assert {start["instanceId"] for start in starts} == instances
    assert [occurrence.log_messages.count("started") for occurrence in occurrences] == [1] * 8
