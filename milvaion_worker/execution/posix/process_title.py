"""The command line that `ps` shows for a template or a job's process, on Linux.

The setproctitle package would erase all of /proc/PID/environ, by which monitoring tools tell
processes apart. A title here overwrites only as much as it needs.
"""

import ctypes
import os

from milvaion_worker.execution.posix import system

_LONGEST = 200


class ProcessTitle:
    """Linux reads a title from the memory that holds the arguments, and then the variables."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self._memory = memoryview(bytearray(1))
        self._used = 0
        if area := system.startup_memory():
            self._used = area.variables - area.arguments
            size = min(area.end - area.arguments, max(self._used, _LONGEST))
            _copy_variables(ctypes.string_at(area.variables, area.end - area.variables), size)
            self._memory = memoryview((ctypes.c_char * size).from_address(area.arguments)).cast("B")

    def set(self, text: str) -> None:
        title = f"{self._prefix}{text}".encode()[: len(self._memory) - 1] + b"\0"
        self._used = max(self._used, len(title))
        self._memory[: self._used] = title.ljust(self._used, b"\0")


def _copy_variables(original: bytes, size: int) -> None:
    """The C library still points at the originals, whose first bytes a title may overwrite."""
    for variable in original.split(b"\0")[: original.count(b"\0", 0, size) + 1]:
        if (name := variable.partition(b"=")[0]) in os.environb:
            os.putenv(name, os.environb[name])
