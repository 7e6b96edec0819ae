"""A CPU-bound job. It has a process of its own, and never has to check for a cancel."""

import math
from dataclasses import dataclass

from milvaion_worker import JobContext, Worker, WorkerOptions

worker = Worker(WorkerOptions.from_env(worker_id="cpu-worker"))


@dataclass
class Search:
    below: int = 100_000


def is_prime(number: int) -> bool:
    return all(number % divisor for divisor in range(2, math.isqrt(number) + 1))


@worker.job("CountPrimesJob", execution_timeout=600)
def count_primes(ctx: JobContext, search: Search) -> dict[str, int]:
    ctx.log(f"Counting the primes below {search.below:,}")
    return {"primes": sum(map(is_prime, range(2, search.below)))}


if __name__ == "__main__":
    worker.run()
