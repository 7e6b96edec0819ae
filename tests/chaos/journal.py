"""What handlers write down about themselves, in a file that no broker or worker touches."""

import contextlib
import json
import os
import time
from dataclasses import dataclass


@dataclass
class Run:
    """One call of a handler. All processes of a machine share the monotonic clock."""

    occurrence_id: str
    retry_count: int
    worker: str
    began: float
    last_seen: float
    returned: bool = False


class Journal:
    def __init__(self, path):
        self._path = path

    @contextlib.contextmanager
    def record(self, ctx, worker):
        """Yields a function to call now and then, since a killed run cannot write its end."""
        run = [ctx.occurrence_id, ctx.retry_count, worker, time.monotonic()]

        def note(returned=False):
            self._append([*run, time.monotonic(), returned])

        note()
        try:
            yield note
        except BaseException:
            note()
            raise
        note(returned=True)

    def read(self):
        """Every run as its last line describes it, the earliest first."""
        runs = (Run(*json.loads(line)) for line in self._path.read_text().splitlines())
        latest = {(run.began, run.occurrence_id): run for run in runs}
        return [latest[key] for key in sorted(latest)]

    def _append(self, fields):
        # One write to a file in append mode, so that the lines of several jobs never mix.
        file = os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        try:
            os.write(file, f"{json.dumps(fields)}\n".encode())
        finally:
            os.close(file)
