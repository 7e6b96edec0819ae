"""The worker's handle on a template, which is the parent of its job processes."""

import os
import signal
import socket
import time
from collections.abc import Callable
from contextlib import suppress

from milvaion_worker.execution import frames
from milvaion_worker.execution.posix import system
from milvaion_worker.execution.posix.reaper import POLL_INTERVAL
from milvaion_worker.execution.process_source import UNKILLABLE_AFTER


class Template:
    def __init__(self, pid: int, connection: socket.socket, poll: Callable[[], int | None]) -> None:
        """`poll` reaps the template and returns its exit code, or `None` while it runs."""
        self.pid = pid
        self.connection = connection
        self._poll = poll
        self._exit_code: int | None = None

    def close(self) -> None:
        """Hang up, which makes the template kill the remaining jobs and exit."""
        frames.hang_up(self.connection)
        if self._wait(UNKILLABLE_AFTER + 1) is None:
            self.kill()

    def kill(self) -> int:
        """Kill the template and its descendants, unless it has ended. Returns its exit code."""
        if self._wait(0) is None:
            for pid in (self.pid, *system.descendants(self.pid)):
                with suppress(OSError):
                    os.kill(pid, signal.SIGKILL)
        code = self._wait(1)
        return -signal.SIGKILL if code is None else code

    def _wait(self, timeout: float) -> int | None:
        deadline = time.monotonic() + timeout
        while self._exit_code is None:
            self._exit_code = self._poll()
            if self._exit_code is not None or time.monotonic() >= deadline:
                break
            time.sleep(POLL_INTERVAL)
        return self._exit_code
