"""Parts for the jobs of tests. Workers import this, so it stays clear of pytest and pika."""

import sys
import time

from milvaion_worker import PermanentJobError

if sys.platform != "win32":
    import fcntl


class Gate:
    """Holds jobs in `wait()`, in whichever process they run, until the test calls `open()`."""

    def __init__(self, path):
        self._path = path
        self._lock = path.open("w")
        fcntl.flock(self._lock, fcntl.LOCK_EX)

    def __getstate__(self):
        return {"_path": self._path}

    def wait(self):
        if sys.platform == "win32":  # Wine does not see Linux's locks.
            while not self._path.stat().st_size:
                time.sleep(0.01)
            return
        with self._path.open() as lock:
            fcntl.flock(lock, fcntl.LOCK_SH)

    async def wait_on_loop(self):
        import asyncio

        while not self._path.stat().st_size:
            await asyncio.sleep(0.05)

    def open(self):
        self._path.write_text("open")
        self._lock.close()


def succeed(ctx):
    ctx.log("ran")
    return "done"


def fail(ctx):
    ctx.log("ran")
    raise ValueError("no such mailbox")


def refuse(ctx):
    raise PermanentJobError("Not an address.")


def hang(ctx):
    try:
        ctx.log("started")
        while True:
            time.sleep(600)
    finally:
        ctx.log(f"stopped by {ctx.abort_reason}")


def wait_at(gate):
    def handler(ctx):
        ctx.log("started")
        gate.wait()
        return "done"

    return handler
