"""What it takes for `breakpoint()` to work in a job."""

import copy
import sys
import traceback
from bdb import BdbQuit
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from milvaion_worker.errors import PermanentJobError
from milvaion_worker.jobs.registration.app import App, Job
from milvaion_worker.jobs.running.context import JobContext


def debuggable(app: App) -> App:
    """Run jobs with no timeout, and in threads, since a forked job has no terminal."""
    jobs = {key: _without_timeout(job) for key, job in app.jobs.items()}
    app = replace(app, jobs=jobs, hooks=(_quit_for_good, *app.hooks))
    return app.with_options(isolation="thread")


@contextmanager
def terminal_restored() -> Iterator[None]:
    """Restore the terminal, since a job cancelled at the debugger's prompt leaves echo off."""
    with ExitStack() as restore:
        if sys.platform != "win32" and sys.stdin and sys.stdin.isatty():
            import termios

            settings = termios.tcgetattr(sys.stdin)
            restore.callback(termios.tcsetattr, sys.stdin, termios.TCSANOW, settings)
        yield


def _without_timeout(job: Job) -> Job:
    """Change the definition, since the job is rebuilt from it whenever an option changes."""
    definition = copy.copy(job.definition)
    definition.options = replace(definition.options, execution_timeout=0)
    return replace(job, definition=definition)


def _quit_for_good(ctx: JobContext) -> Iterator[None]:
    try:
        yield
    except (BdbQuit, SystemExit) as error:  # From Python 3.14 on, pdb quits with sys.exit.
        *_, (innermost, _) = traceback.walk_tb(error.__traceback__)
        if innermost.f_globals.get("__name__") not in ("bdb", "pdb"):
            raise
        # A retry would only bring the prompt back.
        raise PermanentJobError("The debugger was quit.") from None
