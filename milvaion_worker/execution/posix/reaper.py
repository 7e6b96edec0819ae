"""The template's part in a job's end: it reaps the job, and kills all that the job left."""

import os
import time
from contextlib import suppress
from dataclasses import dataclass, field

from milvaion_worker.execution.frames import Exited
from milvaion_worker.execution.posix import system
from milvaion_worker.execution.posix.killer import Killer
from milvaion_worker.execution.process_source import UNKILLABLE_AFTER

POLL_INTERVAL = 0.005


@dataclass
class _Dying:
    groups: set[int]
    code: int
    deadline: float
    killer: Killer = field(default_factory=Killer)


class Reaper:
    def __init__(self) -> None:
        self._jobs: set[int] = set()
        self._dying: dict[int, _Dying] = {}
        system.adopt_orphans()

    @property
    def must_poll(self) -> bool:
        """No signal need come when the last of a job's subprocesses ends."""
        return bool(self._dying)

    def add(self, pid: int) -> None:
        self._jobs.add(pid)

    def collect_exits(self) -> list[Exited]:
        """The jobs of which nothing is left any more."""
        self._reap()
        exits = []
        for pid, dying in list(self._dying.items()):
            groups = dying.groups | self._groups_of_orphans(session=pid)
            dying.groups = set(filter(dying.killer.kill_group, groups))
            if not dying.groups or time.monotonic() > dying.deadline:
                del self._dying[pid]
                exits.append(Exited(pid, dying.code))
        return exits

    def kill_everything(self) -> None:
        deadline = time.monotonic() + UNKILLABLE_AFTER
        killer = Killer()
        for group in (*self._jobs, *self._dying):
            killer.kill_group(group)
        while self._reap() and time.monotonic() < deadline:
            for pid in (*self._jobs, *system.descendants(os.getpid())):
                killer.kill(pid)
            time.sleep(POLL_INTERVAL)

    def _reap(self) -> bool:
        """Reap the children that have exited. Returns whether any child is left."""
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if not pid:
                return True
            if pid in self._jobs:
                self._jobs.remove(pid)
                deadline = time.monotonic() + UNKILLABLE_AFTER
                self._dying[pid] = _Dying({pid}, os.waitstatus_to_exitcode(status), deadline)

    def _groups_of_orphans(self, session: int) -> set[int]:
        """Programs such as `timeout` leave the job's group, but stay in its session."""
        groups = set()
        own_pid = os.getpid()
        for pid in set(system.children_of_thread(own_pid, own_pid)).difference(self._jobs):
            with suppress(OSError):
                if os.getsid(pid) == session:
                    groups.add(os.getpgid(pid))
        return groups
