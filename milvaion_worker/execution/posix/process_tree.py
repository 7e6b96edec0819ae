"""A job's process with all that it started, as the worker signals it.

The worker sends signals itself, so that a job can be stopped whatever state the template is in.
"""

import os
import signal
from collections.abc import Iterable
from contextlib import suppress

import psutil

from milvaion_worker.execution import frames
from milvaion_worker.execution.posix import system
from milvaion_worker.execution.posix.killer import Killer
from milvaion_worker.execution.posix.signals import ABORT_SIGNAL


class ProcessTree:
    why_no_stack = "it blocks, ignores or handles SIGUSR2"

    def __init__(self, pid: int, stack_pipe: int, template_pid: int) -> None:
        self.pid = pid
        self._stack_pipe = stack_pipe
        self._template_pid = template_pid
        self._groups: set[int] = set()
        self._killer: Killer | None = None

    @property
    def has_job_ended(self) -> bool:
        """True also before the template has reaped the job."""
        try:
            return psutil.Process(self.pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True
        except OSError:
            return False

    def interrupt(self) -> None:
        self._signal_job(ABORT_SIGNAL)

    def kill(self) -> None:
        self._signal_job(signal.SIGKILL)
        self.kill_subprocesses()

    def kill_subprocesses(self) -> bool:
        """Returns whether any subprocess was left to kill."""
        self._killer = self._killer or Killer()
        self._groups = set(filter(self._killer.kill_group, self._groups))
        return bool(self._groups)

    def kill_orphans(self) -> None:
        """Kill the job's orphans in place of the template, which does so when it reaps the job."""
        self._include(system.members_of_session(self.pid))
        self.kill_subprocesses()

    def read_stack(self) -> str:
        os.set_blocking(self._stack_pipe, False)
        try:
            return os.read(self._stack_pipe, frames.READ_SIZE).decode(errors="replace")
        except BlockingIOError:
            return ""

    def close(self) -> None:
        os.close(self._stack_pipe)

    def _signal_job(self, number: int) -> None:
        # Record the subprocesses' groups first: once the job is dead, they cannot be traced to it.
        self._include(system.descendants(self.pid))
        with suppress(OSError):
            os.kill(self.pid, number)

    def _include(self, pids: Iterable[int]) -> None:
        for pid in pids:
            with suppress(OSError):
                self._groups.add(os.getpgid(pid))
        # A subprocess of an at-fork hook is still in the template's group, which must survive.
        self._groups.discard(self._template_pid)
