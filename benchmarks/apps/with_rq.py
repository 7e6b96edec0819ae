import os

from redis import Redis
from rq.worker_pool import WorkerPool

import benchmarks.apps.work  # noqa: F401 - once here, not in every job
from benchmarks.apps import state

if __name__ == "__main__":
    state.load()
    pool = WorkerPool(
        [os.environ["BENCH_QUEUE"]],
        connection=Redis.from_url(os.environ["BENCH_REDIS_URL"]),
        num_workers=int(os.environ["BENCH_SLOTS"]),
    )
    pool.start(burst=False, logging_level="WARNING")
