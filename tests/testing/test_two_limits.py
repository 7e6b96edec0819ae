"""A job with both limits needs two places at once, which other jobs want too."""

import time

from milvaion_worker import Limit, Status
from milvaion_worker.testing import LocalScheduler


def test_a_job_is_not_overtaken_for_ever_by_jobs_that_need_only_one_of_its_limits(make_worker):
    worker = make_worker(max_parallel_jobs=4)
    database, partner = Limit(1, name="database"), Limit("1/s", name="partner")
    worker.add_job("QueryJob", lambda ctx: time.sleep(0.7), concurrency_limit=database)
    worker.add_job("CallJob", lambda ctx: None, rate_limit=partner)
    worker.add_job("SyncJob", lambda ctx: None, concurrency_limit=database, rate_limit=partner)

    with LocalScheduler(worker, isolated=False) as scheduler:
        runs = [scheduler.dispatch(name) for name in ["QueryJob", "CallJob", "SyncJob"]]
        younger = [scheduler.dispatch(name) for name in ["QueryJob", "CallJob"] * 30]

        assert runs[-1].wait(60).status is Status.COMPLETED
        assert not any(run.status() is Status.COMPLETED for run in younger[-2:])
