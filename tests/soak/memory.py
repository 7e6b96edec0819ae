"""Where a worker's memory is. Workers import this, so it stays clear of pytest and pika."""

import ctypes
import json
import signal
import sys
from typing import NamedTuple

import psutil

_MALLINFO_FIELDS = "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost"


class Reading(NamedTuple):
    """A leak of objects shows in `python_blocks`, and one in a library in `malloc_used`."""

    rss: float
    malloc_used: float
    malloc_free: float
    """Freed, and kept by glibc. These three are in megabytes."""
    python_blocks: int


class _Mallinfo2(ctypes.Structure):
    _fields_ = [(name, ctypes.c_size_t) for name in _MALLINFO_FIELDS.split()]


class MemoryProbe:
    """Only a process itself can ask its allocators, so it writes a reading on a signal."""

    SIGNAL = signal.SIGUSR1

    def __init__(self, path):
        self._path = path
        path.touch()

    def install(self):
        """Call it in the worker."""
        mallinfo2 = ctypes.CDLL(None).mallinfo2
        mallinfo2.restype = _Mallinfo2
        signal.signal(self.SIGNAL, lambda *_: self._write(mallinfo2()))

    def read(self):
        return [Reading(*json.loads(line)) for line in self._path.read_text().splitlines()]

    def _write(self, malloc):
        reading = Reading(
            rss=psutil.Process().memory_info().rss / 1e6,
            malloc_used=(malloc.uordblks + malloc.hblkhd) / 1e6,
            malloc_free=malloc.fordblks / 1e6,
            python_blocks=sys.getallocatedblocks(),
        )
        with self._path.open("a") as file:
            file.write(f"{json.dumps(reading)}\n")
