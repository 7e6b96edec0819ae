"""What it takes for `breakpoint()` to work in a job."""

import dataclasses
import sys
from bdb import BdbQuit
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from milvaion_worker.errors import PermanentJobError
from milvaion_worker.jobs.app import App
from milvaion_worker.jobs.context import JobContext


def debuggable(app: App) -> App:
    """Jobs run in a thread, since a forked one has no terminal, and with no timeout."""
    return dataclasses.replace(
        app,
        options=dataclasses.replace(app.options, isolation="thread"),
        jobs={key: dataclasses.replace(job, timeout=0) for key, job in app.jobs.items()},
        hooks=(_quit_for_good, *app.hooks),
    )


@contextmanager
def terminal_restored() -> Iterator[None]:
    """A job that is cancelled at the prompt leaves the terminal as readline set it: no echo."""
    with ExitStack() as restore:
        if sys.platform != "win32" and sys.stdin and sys.stdin.isatty():
            import termios

            settings = termios.tcgetattr(sys.stdin)
            restore.callback(termios.tcsetattr, sys.stdin, termios.TCSANOW, settings)
        yield


def _quit_for_good(ctx: JobContext) -> Iterator[None]:
    try:
        yield
    except BdbQuit:  # A retry would only bring the prompt back.
        raise PermanentJobError("The debugger was quit.") from None
