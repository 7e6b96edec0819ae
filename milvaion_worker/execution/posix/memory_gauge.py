"""Measures the memory that is a job's own, at little cost while the job takes no more."""

from collections.abc import Sequence
from contextlib import suppress

import psutil

from milvaion_worker.execution.posix import system
from milvaion_worker.execution.process_source import MemoryLimit

_ROUNDS_PER_SEARCH = 8
"""Starting a subprocess nearly always changes a job's counters. A full search finds the rest."""

_Counters = dict[int, system.PageCounters | None]


class MemoryGauge:
    def __init__(self, template_pid: int) -> None:
        self._template_pid = template_pid
        self._rounds = 0
        self._counters: dict[MemoryLimit, _Counters] = {}
        """The page counters of each job's processes, by pid, when it was last within its limit."""

    def find_excesses(self, limits: Sequence[MemoryLimit]) -> dict[MemoryLimit, int]:
        self._rounds += 1
        self._counters = {limit: self._counters.get(limit, {}) for limit in limits}
        if self._rounds % _ROUNDS_PER_SEARCH:
            limits = [limit for limit in limits if not _is_unchanged(self._counters[limit])]
        excesses = {}
        sessions = system.children_by_session(self._template_pid) if limits else {}
        for limit in limits:
            # A job leads its session, and the template has adopted the job's orphans.
            roots = sessions.get(limit.pid, [])
            pids = [pid for root in roots for pid in (root, *system.descendants(root))]
            with suppress(psutil.Error, OSError):  # The next round measures again.
                if (used := self._measure(limit, pids)) > limit.limit_bytes:
                    excesses[limit] = used
                    self._counters[limit] = {}
        return excesses

    def _measure(self, limit: MemoryLimit, pids: list[int]) -> int:
        """The job's private bytes, or 0 if the cheap counters show that it is within its limit.

        An exact figure is costly, since the kernel walks every page for it.
        """
        counters = {pid: system.page_counters(pid) for pid in pids}
        resident = sum(each.resident_bytes for each in counters.values() if each)
        is_within = all(counters.values()) and (
            resident <= limit.limit_bytes or counters == self._counters[limit]
        )
        if is_within:
            used = 0
        elif limit.warmed_bytes is None:
            used = _own_bytes_of_fork(pids, anonymous_bytes(self._template_pid))
        else:
            subprocesses = [pid for pid in pids if pid != limit.pid]
            used = anonymous_bytes(limit.pid) - limit.warmed_bytes + _unshared_bytes(subprocesses)
        self._counters[limit] = counters
        return used


def anonymous_bytes(pid: int) -> int:
    """RSS without mapped files, which a job may read but its warm-ups did not."""
    memory = psutil.Process(pid).memory_info()
    return memory.rss - getattr(memory, "shared", 0)  # Only Linux reports `shared`.


def _is_unchanged(counters: _Counters) -> bool:
    seen = counters.items()
    return bool(seen) and all(old and old == system.page_counters(pid) for pid, old in seen)


def _own_bytes_of_fork(pids: list[int], warmed_bytes: int) -> int:
    """A low estimate of the processes' memory, without what they share with the template."""
    largest = 0
    for pid in pids:
        with suppress(psutil.Error):
            largest = max(largest, anonymous_bytes(pid))
    # What a job loads and then shares with a fork of its own is in nobody's USS.
    return max(_unshared_bytes(pids), largest - warmed_bytes)


def _unshared_bytes(pids: list[int]) -> int:
    total = 0
    for pid in pids:
        with suppress(psutil.Error):
            total += psutil.Process(pid).memory_full_info().uss
    return total
