"""Kills a job that takes more memory than it may."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from milvaion_worker.execution.child import Child
from milvaion_worker.execution.process_source import MemoryLimit, ProcessSource

_INTERVAL = 0.25
_MEGABYTE = 2**20


class MemoryLimits:
    """Measures all limited jobs in one round, off the event loop."""

    def __init__(self, source: ProcessSource) -> None:
        self._source = source
        self._limits: dict[MemoryLimit, Child] = {}
        self._loop = asyncio.get_running_loop()
        self._is_measuring = False

    @contextmanager
    def enforced(self, child: Child, limit_mb: int | None) -> Iterator[None]:
        if limit_mb is None:
            yield
            return
        limit = MemoryLimit(child.pid, limit_mb * _MEGABYTE, child.warmed_bytes)
        self._limits[limit] = child
        self._plan_round()
        try:
            yield
        finally:
            del self._limits[limit]

    def _plan_round(self) -> None:
        if self._limits and not self._is_measuring:
            self._is_measuring = True
            self._loop.call_later(_INTERVAL, self._begin_round)

    def _begin_round(self) -> None:
        measuring = self._loop.run_in_executor(None, self._source.find_excesses, list(self._limits))
        measuring.add_done_callback(self._end_round)

    def _end_round(self, measuring: asyncio.Future[dict[MemoryLimit, int]]) -> None:
        self._is_measuring = False
        self._plan_round()
        for limit, used in measuring.result().items():
            if child := self._limits.get(limit):
                child.kill(
                    f"it used {used / _MEGABYTE:.0f} MB, "
                    f"above its memory_limit_mb of {limit.limit_bytes // _MEGABYTE}"
                )
