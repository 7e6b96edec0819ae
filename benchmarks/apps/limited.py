"""A worker with a rate limit and a concurrency limit for each customer, and a job with neither."""

import os
import time
from pathlib import Path
from typing import Any

from milvaion_worker import JobContext, Limit, Worker, WorkerOptions
from milvaion_worker.runtime.attempt.publisher import AttemptPublisher

worker = Worker(WorkerOptions.from_env())
journal = Path(os.environ["BENCH_LIMITS_JOURNAL"])


def handle(ctx: JobContext, data: dict[str, Any]) -> None:
    began = time.monotonic()
    while data.get("blocks") and not journal.with_suffix(".open").exists():
        time.sleep(0.01)
    time.sleep(data.get("seconds", 0))
    with journal.open("a") as file:
        file.write(f"{data['kind']} {began} {time.monotonic()}\n")


def count_republishes() -> None:
    """No event or metric says that a message goes back, so this writes a byte for each."""
    give_back = AttemptPublisher.give_back

    async def count_and_give_back(*arguments: Any) -> None:
        with journal.with_suffix(".republished").open("a") as file:
            file.write(".")
        await give_back(*arguments)

    AttemptPublisher.give_back = count_and_give_back  # type: ignore[method-assign, assignment]


count_republishes()
worker.add_job("Work0Job", handle, rate_limit=Limit(os.environ["BENCH_RATE"], key="kind"))
worker.add_job("Work1Job", handle, concurrency_limit=Limit(1, key="kind"))
worker.add_job("Work2Job", handle)

if __name__ == "__main__":
    worker.run()
