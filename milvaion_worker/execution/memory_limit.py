"""Kills a job that takes more memory than it may."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import psutil

from milvaion_worker.execution import system
from milvaion_worker.execution.child import Child

_INTERVAL = 0.25
_ROUNDS_PER_SEARCH = 8
"""Starting a subprocess nearly always changes a job's counters. A full search finds the rest."""
_MEGABYTE = 2**20


@dataclass(eq=False)
class _Limit:
    child: Child
    megabytes: int
    counters: dict[int, system.PageCounters | None] = field(default_factory=dict)
    """The page counters of the job's processes, by pid, when it was last within its limit."""

    def is_unchanged(self) -> bool:
        seen = self.counters.items()
        return bool(seen) and all(old and old == system.page_counters(pid) for pid, old in seen)


class MemoryLimits:
    """Measures all limited jobs in one round, off the event loop."""

    def __init__(self, template_pid: int) -> None:
        self._template_pid = template_pid
        self._limits: set[_Limit] = set()
        self._loop = asyncio.get_running_loop()
        self._is_measuring = False
        self._rounds = 0

    @contextmanager
    def enforced(self, child: Child, limit_mb: int | None) -> Iterator[None]:
        if limit_mb is None:
            yield
            return
        self._limits.add(limit := _Limit(child, limit_mb))
        self._plan_round()
        try:
            yield
        finally:
            self._limits.remove(limit)

    def _plan_round(self) -> None:
        if self._limits and not self._is_measuring:
            self._is_measuring = True
            self._loop.call_later(_INTERVAL, self._begin_round)

    def _begin_round(self) -> None:
        measuring = self._loop.run_in_executor(None, self._find_excesses, list(self._limits))
        measuring.add_done_callback(self._end_round)

    def _end_round(self, measuring: asyncio.Future[dict[_Limit, float]]) -> None:
        self._is_measuring = False
        self._plan_round()
        for limit, used_mb in measuring.result().items():
            if limit in self._limits:
                because = (
                    f"it used {used_mb:.0f} MB, above its memory_limit_mb of {limit.megabytes}"
                )
                limit.child.kill(because)

    def _find_excesses(self, limits: list[_Limit]) -> dict[_Limit, float]:
        self._rounds += 1
        if self._rounds % _ROUNDS_PER_SEARCH:
            limits = [limit for limit in limits if not limit.is_unchanged()]
        excesses = {}
        sessions = system.children_by_session(self._template_pid) if limits else {}
        for limit in limits:
            # A job leads its session, and the template has adopted the job's orphans.
            roots = sessions.get(limit.child.pid, [])
            pids = [pid for root in roots for pid in (root, *system.descendants(root))]
            with suppress(psutil.Error, OSError):  # The next round measures again.
                if (used_mb := self._measure(limit, pids) / _MEGABYTE) > limit.megabytes:
                    excesses[limit] = used_mb
        return excesses

    def _measure(self, limit: _Limit, pids: list[int]) -> int:
        """The job's private bytes, or 0 if the cheap counters show that it is within its limit.

        An exact figure is costly, since the kernel walks every page for it.
        """
        counters = {pid: system.page_counters(pid) for pid in pids}
        resident = sum(each.resident_bytes for each in counters.values() if each)
        is_within = all(counters.values()) and (
            resident <= limit.megabytes * _MEGABYTE or counters == limit.counters
        )
        used = 0 if is_within else _private_bytes(pids, self._template_pid)
        limit.counters = counters
        return used


def _private_bytes(pids: list[int], template_pid: int) -> int:
    """A low estimate of the processes' memory, without what they share with the template."""
    unshared = largest_growth = 0
    warmed = _anonymous_bytes(psutil.Process(template_pid))
    for pid in pids:
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            unshared += process.memory_full_info().uss
            largest_growth = max(largest_growth, _anonymous_bytes(process) - warmed)
    # What a job loads and then shares with a fork of its own is in nobody's USS.
    return max(unshared, largest_growth)


def _anonymous_bytes(process: psutil.Process) -> int:
    """RSS without mapped files, which a job may read but the template never does."""
    memory = process.memory_info()
    return memory.rss - getattr(memory, "shared", 0)  # Only Linux reports `shared`.
