"""Kills a job's processes, and last of all its resource trackers.

A tracker of multiprocessing or joblib waits until all processes that use it are gone. It then
removes the semaphores and folders that they have left, and exits.
"""

import os
import signal
import time
from contextlib import suppress

from milvaion_worker.execution.posix import system
from milvaion_worker.execution.process_source import UNKILLABLE_AFTER

_TRACKER_GRACE = UNKILLABLE_AFTER - 1
"""A tracker needs milliseconds, unless it is still importing its library."""


class Killer:
    """The trackers' time starts with its creation. Call it again until nothing is left."""

    def __init__(self) -> None:
        self._spares_until = time.monotonic() + _TRACKER_GRACE

    def kill(self, pid: int) -> None:
        if not self._spares(pid):
            _kill(pid)

    def kill_group(self, group: int) -> bool:
        """Say whether anything was left."""
        if not system.signal_group(group, 0):
            return False
        members = system.members_of_group(group)
        if not (trackers := set(filter(self._spares, members))):
            return system.signal_group(group, signal.SIGKILL)
        for pid in set(members) - trackers:
            _kill(pid)
        return True

    def _spares(self, pid: int) -> bool:
        return time.monotonic() < self._spares_until and _is_resource_tracker(pid)


def _is_resource_tracker(pid: int) -> bool:
    # The signal is checked first, since reading the command line of a stuck process can block.
    if system.is_open_to(pid, signal.SIGTERM):
        return False
    arguments = system.command_line(pid)
    return "-c" in arguments and any("resource_tracker import main" in each for each in arguments)


def _kill(pid: int) -> None:
    with suppress(OSError):
        os.kill(pid, signal.SIGKILL)
