"""Reaps the orphans that a container's entry point and exec probes leave to a worker as PID 1."""

import os
import signal
import sys
import threading
from contextlib import suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import asyncio


class OrphanReaper:
    """Create it before the warm-ups, so that it can tell their subprocesses from orphans.

    Reaping a subprocess of the app would lose its exit code.
    """

    def __init__(self) -> None:
        self._inherited = _children_of_main_thread()

    def start(self, loop: "asyncio.AbstractEventLoop") -> None:
        if (children := _children_of_main_thread()) is None:
            return
        # Not ours to reap: the template, and what the warm-ups have started.
        own = children.difference(self._inherited or ())

        def reap() -> None:
            for pid in (_children_of_main_thread() or set()) - own:
                with suppress(ChildProcessError):
                    os.waitpid(pid, os.WNOHANG)

        loop.add_signal_handler(signal.SIGCHLD, reap)
        reap()


def _children_of_main_thread() -> set[int] | None:
    """Linux gives orphans to the main thread, so a listener thread's subprocesses are not listed.

    `None` if this process inherits no orphans, or if a host app has the main thread and must reap.
    """
    if sys.platform != "linux" or threading.current_thread() is not threading.main_thread():
        return None
    from milvaion_worker.execution.posix import system

    pid = os.getpid()
    return set(system.children_of_thread(pid, pid)) if system.inherits_orphans() else None
