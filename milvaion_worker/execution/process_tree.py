"""A job's process with all that it started, as the worker signals it.

The worker sends signals itself, so that a job can be stopped whatever state the template is in.
"""

import os
import signal
from collections.abc import Iterable
from contextlib import suppress

import psutil

from milvaion_worker.execution import system


class ProcessTree:
    def __init__(self, pid: int, template_pid: int) -> None:
        self._pid = pid
        self._template_pid = template_pid
        self._groups: set[int] = set()

    @property
    def has_job_ended(self) -> bool:
        """True also before the template has reaped the job."""
        try:
            return psutil.Process(self._pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True
        except OSError:
            return False

    def signal_job(self, number: int) -> None:
        # A subprocess may have left the job's group. Only while the job lives can it be traced.
        self._include(system.descendants(self._pid))
        with suppress(OSError):
            os.kill(self._pid, number)

    def kill(self) -> None:
        self.signal_job(signal.SIGKILL)
        self.kill_subprocesses()

    def kill_subprocesses(self) -> bool:
        """Say whether any was left."""
        self._groups = set(filter(system.kill_group, self._groups))
        return bool(self._groups)

    def kill_orphans(self) -> None:
        """The template does this as it reaps the job."""
        self._include(system.children_by_session(self._template_pid).get(self._pid, ()))
        self.kill_subprocesses()

    def _include(self, pids: Iterable[int]) -> None:
        for pid in pids:
            with suppress(OSError):
                self._groups.add(os.getpgid(pid))
        # What an at-fork hook starts is still in the template's group.
        self._groups.discard(self._template_pid)
