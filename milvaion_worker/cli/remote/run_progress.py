"""Shows a run's progress while `dispatch` waits for it."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from milvaion_worker.cli.output.progress_view import ProgressView
from milvaion_worker.cli.output.terminal import echo, paint
from milvaion_worker.client.blocking_runs import Run
from milvaion_worker.errors import ClientError

_SHORTEST_PAUSE = 0.5
_PAUSE_PER_SECOND_OF_READING = 10
"""Each reading fetches the run's whole log, so a long log is read less often."""


@contextmanager
def showing_progress(run: Run) -> Iterator[None]:
    """It reads in a thread, so that a slow answer delays neither the outcome nor a timeout."""
    view = ProgressView(sys.stderr, lambda _, text: echo(paint(f"Progress: {text}"), err=True))
    is_over, drawing = threading.Event(), threading.Lock()

    def follow() -> None:
        pause = _SHORTEST_PAUSE
        while not is_over.wait(pause):
            began, progress = time.monotonic(), None
            # The wait reports what is wrong with the server. A closed client raises RuntimeError.
            with suppress(ClientError, RuntimeError):
                progress = run.progress()
            pause = max(_SHORTEST_PAUSE, _PAUSE_PER_SECOND_OF_READING * (time.monotonic() - began))
            with drawing:
                if progress and not is_over.is_set():
                    view.update(run.id, run.job_name, progress)

    threading.Thread(target=follow, daemon=True).start()
    with closing(view):
        try:
            yield
        finally:
            with drawing:
                is_over.set()
