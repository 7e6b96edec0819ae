"""While the broker's links hold, the death of Redis's master costs no job a second run."""

import pytest

from tests.support.jobs import wait_at
from tests.support.messages import Status
from tests.support.redis_clusters import RedisCluster, SentinelGroup
from tests.support.scheduler import KEY_PREFIX


@pytest.fixture(params=["sentinel", "cluster"])
def redis_server(request, sandbox):
    is_cluster = request.param == "cluster"
    group = RedisCluster(sandbox, replicas=1) if is_cluster else SentinelGroup(sandbox)
    yield group
    group.stop()


@pytest.mark.slow
@pytest.mark.parametrize("transport", ["rabbitmq"])
def test_jobs_run_once_although_the_failover_outlasts_their_claims(
    scheduler, redis_server, start_worker, gate, runs
):
    def app(worker):
        worker.add_job("ExportJob", runs.noting(wait_at(gate)))

    def wait_for_claims(count):
        scheduler.wait_until(lambda: len(scheduler.redis.keys("*:claim:*")) >= count, "claims")

    workers = [start_worker(app, claim_timeout=1) for _ in range(2)]
    jobs = [scheduler.dispatch("ExportJob") for _ in range(3)]
    wait_for_claims(3)

    if isinstance(redis_server, RedisCluster):
        redis_server.master_of(f"{KEY_PREFIX}python:{{{scheduler.worker_id}}}:").kill()
    else:
        redis_server.masters()[0].kill()
    jobs += [scheduler.dispatch("ExportJob") for _ in range(3)]
    wait_for_claims(6)
    gate.open()

    assert [job.wait_until_finished().status for job in jobs] == [Status.COMPLETED] * 6
    for worker in workers:
        worker.stop()
    assert [(runs.count(job), len(job.final_statuses)) for job in jobs] == [(1, 1)] * 6
