"""The one handler that every contender runs. Its journal is all that the benchmark times."""

import os
import time

_PRIMES_BELOW = 400_000


def note() -> None:
    """The monotonic clock is the same for all processes."""
    journal = os.open(os.environ["BENCH_JOURNAL"], os.O_WRONLY | os.O_APPEND)
    os.write(journal, time.monotonic_ns().to_bytes(8))
    os.close(journal)


def burn() -> int:
    return sum(all(n % d for d in range(2, int(n**0.5) + 1)) for n in range(_PRIMES_BELOW))


def work(kind: str) -> None:
    if kind == "burn":
        burn()
    note()
    if kind == "sleep":
        try:
            time.sleep(600)
        finally:
            note()
