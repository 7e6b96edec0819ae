"""The worker's handle on the stack thread of a job's process."""

import os
from collections.abc import Callable
from contextlib import suppress

import psutil

from milvaion_worker.execution.posix.signals import DUMP_SIGNAL, STACKS_SIGNAL

_REFUSALS = 30
"""A thread that waits for the GIL wakes every 5 ms to ask for it, and Python code gives way."""
_CPU_OF_WAITING_THREADS = 0.05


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
        wakeups_before, cpu_before = self._activity()

        def is_kept() -> bool:
            wakeups, cpu = self._activity()
            gains = sorted(seconds - cpu_before.get(thread, 0) for thread, seconds in cpu.items())
            # Many busy threads can also keep ours from the GIL, by passing it among themselves.
            is_passed_on = sum(gains[:-1]) > _CPU_OF_WAITING_THREADS
            return bool(cpu_before) and wakeups - wakeups_before >= _REFUSALS and not is_passed_on

        return is_kept

    def _activity(self) -> tuple[int, dict[int, float]]:
        """How often the stack thread has slept, and the CPU time of each thread."""
        with suppress(psutil.Error, OSError):
            threads = psutil.Process(self._pid).threads()
            wakeups = psutil.Process(self._thread_id).num_ctx_switches().voluntary
            return wakeups, {each.id: each.user_time + each.system_time for each in threads}
        return 0, {}

    def _signal(self, number: int) -> None:
        """Linux delivers a signal to the thread whose id it was sent to, unless that blocks it."""
        if os.path.exists(f"/proc/{self._pid}/task/{self._thread_id}"):  # Ids are used again.
            with suppress(OSError):
                os.kill(self._thread_id, number)
