"""Jobs that would take down or block a worker that ran them in its own process."""

import ctypes
import hashlib

from milvaion_worker import JobContext, Worker, WorkerOptions

worker = Worker(WorkerOptions.from_env(worker_id="unruly-worker"))


@worker.job("SegfaultJob", max_retries=0)
def segfault(ctx: JobContext) -> None:
    ctypes.string_at(0)


@worker.job("StuckInCJob", execution_timeout=1)
def stuck_in_c(ctx: JobContext) -> None:
    # Many minutes in one call into OpenSSL, which no Python exception can interrupt.
    hashlib.pbkdf2_hmac("sha512", b"password", b"salt", 2_000_000_000)


if __name__ == "__main__":
    worker.run()
