"""A worker with a rate limit and a concurrency limit for each customer, and a job with neither."""

import os
import time
from pathlib import Path
from typing import Any

from milvaion_worker import JobContext, Limit, Worker, WorkerOptions

worker = Worker(WorkerOptions.from_env())
journal = Path(os.environ["BENCH_LIMITS_JOURNAL"])


def handle(ctx: JobContext, data: dict[str, Any]) -> None:
    began = time.monotonic()
    while data.get("blocks") and not journal.with_suffix(".open").exists():
        time.sleep(0.01)
    time.sleep(data.get("seconds", 0))
    with journal.open("a") as file:
        file.write(f"{data['kind']} {began} {time.monotonic()}\n")


worker.add_job("Work0Job", handle, rate_limit=Limit(os.environ["BENCH_RATE"], key="kind"))
worker.add_job("Work1Job", handle, concurrency_limit=Limit(1, key="kind"))
worker.add_job("Work2Job", handle)

if __name__ == "__main__":
    worker.run()
