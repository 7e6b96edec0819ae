"""What handlers write down about themselves, in files that no broker or worker touches."""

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
    due_at: float | None = None
    """If the run asked for a wait, the earliest time at which the next attempt may begin."""
    is_deferred: bool = False
    """Whether that wait is a `Defer`, which costs no retry."""
    first_row: int = 0
    """Of an import: the checkpoint that it began with."""
    next_row: int = 0


class Journal:
    def __init__(self, directory):
        self._directory = directory
        self._path = directory / "runs.jsonl"
        self._path.touch()

    @contextlib.contextmanager
    def record(self, ctx, worker):
        """Yields a function to call now and then, since a killed run cannot write its end.

        The function takes new values for the fields of the `Run`.
        """
        run = Run(ctx.occurrence_id, ctx.retry_count, worker, time.monotonic(), 0)

        def note(**changes):
            vars(run).update(changes, last_seen=time.monotonic())
            self._append(run)

        note()
        try:
            yield note
        except BaseException:
            note()
            raise
        note(returned=True)

    def is_first_run(self, ctx):
        """A deferred job cannot tell by its retry count. It may ask once in each run."""
        try:
            (self._directory / ctx.occurrence_id).touch(exist_ok=False)
        except FileExistsError:
            return False
        return True

    def read(self, position):
        """The runs as the lines from this byte on describe them, and the byte after those lines."""
        with self._path.open("rb") as file:
            file.seek(position)
            *lines, unfinished = file.read().split(b"\n")
            return [Run(**json.loads(line)) for line in lines], file.tell() - len(unfinished)

    def _append(self, run):
        # One write to a file in append mode, so that the lines of several jobs never mix.
        file = os.open(self._path, os.O_WRONLY | os.O_APPEND)
        try:
            os.write(file, f"{json.dumps(vars(run))}\n".encode())
        finally:
            os.close(file)
