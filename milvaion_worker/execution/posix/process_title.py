"""The command line that `ps` shows for a template or a job's process, on Linux.

The usual way, which the setproctitle package takes, overwrites the process's first variables. C
code may still point at those, and monitoring tools read them. Here Linux is told to show other
memory instead.
"""

import ctypes

from milvaion_worker.execution.posix import system

_LONGEST = 255


class ProcessTitle:
    """A fork inherits it."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        # If the last byte is not NUL, Linux shows the memory only up to its first NUL.
        self._memory = ctypes.create_string_buffer(b"\0".ljust(_LONGEST + 2), _LONGEST + 2)
        # Never freed, or `ps` would show what an exiting interpreter puts there next.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._memory))
        system.move_command_line(ctypes.addressof(self._memory), len(self._memory))

    def set(self, text: str) -> None:
        self._memory.value = f"{self._prefix}{text}".encode()[:_LONGEST]
