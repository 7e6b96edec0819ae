"""The worker's handle on the stack thread of a job's process."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import psutil

from milvaion_worker.execution.posix.signals import DUMP_SIGNAL, STACKS_SIGNAL

_REFUSALS = 30
"""A thread that waits for the GIL wakes every 5 ms to ask for it, and Python code gives way."""
_MOST_ACTIVE, _CPU_OF_WAITING = 5, 0.05
"""Among so few other threads, ours would have had its turn, even on a loaded machine."""


class _Activity(NamedTuple):
    wakeups: int
    cpu_seconds: float

    def since(self, earlier: "_Activity") -> "_Activity":
        return _Activity(self.wakeups - earlier.wakeups, self.cpu_seconds - earlier.cpu_seconds)


class StackThreadHandle:
    def __init__(self, pid: int, thread_id: int) -> None:
        self._pid = pid
        self._thread_id = thread_id

    def ask(self) -> None:
        """Have the thread send a `Stacks` frame, for which it needs the GIL."""
        self._signal(STACKS_SIGNAL)

    def dump(self) -> None:
        """Have it write all stacks without the GIL. That can crash a process that runs Python."""
        self._signal(DUMP_SIGNAL)

    def watch_gil(self) -> Callable[[], bool]:
        """Call this after `ask`. The result tells whether native code has kept the GIL since."""
        before = self._activity()

        def is_kept() -> bool:
            now = self._activity()
            gains = {thread: now[thread].since(before[thread]) for thread in now.keys() & before}
            own = gains.pop(self._thread_id, None)
            # Busy threads can also keep ours from the GIL, by passing it among themselves.
            others = sorted(gain.cpu_seconds for gain in gains.values() if any(gain))
            are_waiting = len(others) <= _MOST_ACTIVE and sum(others[:-1]) <= _CPU_OF_WAITING
            return bool(own and own.wakeups >= _REFUSALS and are_waiting)

        return is_kept

    def _activity(self) -> dict[int, _Activity]:
        with suppress(psutil.Error, OSError):
            return {
                thread.id: _Activity(
                    psutil.Process(thread.id).num_ctx_switches().voluntary,
                    thread.user_time + thread.system_time,
                )
                for thread in psutil.Process(self._pid).threads()
            }
        return {}

    def _signal(self, number: int) -> None:
        """Linux delivers a signal to the thread whose id it was sent to, unless that blocks it."""
        if os.path.exists(f"/proc/{self._pid}/task/{self._thread_id}"):  # Ids are used again.
            with suppress(OSError):
                os.kill(self._thread_id, number)
