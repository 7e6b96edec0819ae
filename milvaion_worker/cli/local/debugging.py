"""What it takes for `breakpoint()` to work in a job."""

import sys
import traceback
from bdb import BdbQuit
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from milvaion_worker.errors import PermanentJobError
from milvaion_worker.jobs.registration.app import App
from milvaion_worker.jobs.running.context import JobContext
from milvaion_worker.protocol.limits import INT32_MAX


def debuggable(app: App) -> App:
    """Run jobs with no timeout, and in threads, since a job's process has no terminal."""
    workflows = [replace(graph, timeout=INT32_MAX) for graph in app.workflows]
    app = replace(app, hooks=(_quit_for_good, *app.hooks), workflows=workflows)
    return app.in_threads(execution_timeout=0)


@contextmanager
def terminal_restored() -> Iterator[None]:
    """Restore the terminal, since a job cancelled at the debugger's prompt leaves echo off."""
    with ExitStack() as restore:
        if sys.platform != "win32" and sys.stdin and sys.stdin.isatty():
            import termios

            settings = termios.tcgetattr(sys.stdin)
            restore.callback(termios.tcsetattr, sys.stdin, termios.TCSANOW, settings)
        yield


def _quit_for_good(ctx: JobContext) -> Iterator[None]:
    try:
        yield
    except (BdbQuit, SystemExit) as error:  # From Python 3.14 on, pdb quits with sys.exit.
        *_, (innermost, _) = traceback.walk_tb(error.__traceback__)
        if innermost.f_globals.get("__name__") not in ("bdb", "pdb"):
            raise
        # A retry would only bring the prompt back.
        raise PermanentJobError("The debugger was quit.") from None
