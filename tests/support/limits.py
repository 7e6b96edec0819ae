"""Parts for limited jobs. Workers import this, so it stays clear of pytest and pika."""

import contextlib
import fcntl
import time

from milvaion_worker import PermanentJobError
from tests.support.waits import always_hop

HELD = "The job is held by its"
NEARLY_A_SECOND = 0.8
"""On a busy machine, a handler can note its start late. The simulator checks the whole span."""


def keep_few(worker):
    """A line would wait in the broker only from about its hundredth job on."""
    from milvaion_worker.runtime.limits import limiter, waits

    always_hop(worker)
    limiter.FEWEST_KEPT, waits.FRONT, waits.RETURNS_PER_SECOND = 1, 0, 1


class Starts:
    """The times at which handlers began, on the clock that all processes share."""

    def __init__(self, path):
        self._path = path
        path.touch()

    def note(self, ctx):
        now = time.monotonic()
        with self._path.open("a") as file:
            file.write(f"{now}\n")

    def most_within(self, seconds):
        times = [float(line) for line in self._path.read_text().splitlines()]
        return max(sum(first <= each <= first + seconds for each in times) for first in times)


class Places:
    """The kernel frees a lock only when its process is gone, so no overlap escapes this."""

    def __init__(self, directory, amount):
        self._paths = [directory / f"place-{number}" for number in range(amount)]

    @contextlib.contextmanager
    def taken(self):
        for path in self._paths:
            with path.open("w") as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    continue
                yield
                return
        raise PermanentJobError("The limit was exceeded.")

    def guarding(self, handler):
        def run(ctx):
            with self.taken():
                return handler(ctx)

        return run


def count_held_notes(occurrence):
    return sum(HELD in message for message in occurrence.log_messages)
