"""Moves a large heap into huge pages, which makes each fork several times cheaper.

A fork copies one entry of the page table for each page, and an exit frees them. A huge page has one
entry in place of 512. A job that writes to one still copies only the 4 kB that it touches.
"""

import ctypes
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from milvaion_worker.execution.posix.system import PAGE_BYTES

_SETTINGS = Path("/sys/kernel/mm/transparent_hugepage")
_MADV_COLLAPSE = 25  # Linux 6.1
_SMALLEST_HEAP = 64 * 2**20
"""In less, jobs write to most huge pages, and splitting those costs what they save."""
_LONGEST_TIME = 10.0
"""Where memory is fragmented, the kernel can search long for each huge page."""
_FULL_ENOUGH = 0.95
"""A huge page is resident as a whole, so this bounds the memory that it adds."""
_ANONYMOUS_MAPPING = re.compile(r"^(\w+)-(\w+) rw-p \S+ \S+ 0 *(?:\[heap\]|\[anon:.*)?$", re.M)
_PRESENT_AND_EXCLUSIVE = b"\x81"
"""The top byte of a page's entry in pagemap, whose entries have eight."""


def collapse_heap() -> None:
    """Call this before the template forks, or it and the worker would each have a copy.

    It does nothing where the system has no huge pages, or has them switched off.
    """
    with suppress(OSError):
        if "[never]" in (_SETTINGS / "enabled").read_text():
            return
        size = int((_SETTINGS / "hpage_pmd_size").read_text())
        with open("/proc/self/pagemap", "rb", buffering=0) as pagemap:
            addresses = [each for each in _aligned_blocks(size) if _is_full(each, size, pagemap)]
        if len(addresses) * size >= _SMALLEST_HEAP:
            _collapse(addresses, size)


def _collapse(addresses: list[int], size: int) -> None:
    madvise, deadline = ctypes.CDLL(None).madvise, time.monotonic() + _LONGEST_TIME
    for address in addresses:  # A block that the kernel refuses stays as it is.
        madvise(ctypes.c_void_p(address), ctypes.c_size_t(size), _MADV_COLLAPSE)
        if time.monotonic() > deadline:
            return


def _aligned_blocks(size: int) -> Iterator[int]:
    maps = Path("/proc/self/maps").read_text(errors="replace")
    for start, end in _ANONYMOUS_MAPPING.findall(maps):
        first = -(-int(start, 16) // size) * size
        yield from range(first, int(end, 16) - size + 1, size)


def _is_full(address: int, size: int, pagemap: BinaryIO) -> bool:
    """Of pages that are this process's own: collapsing would copy any that it shares."""
    pages = size // PAGE_BYTES
    pagemap.seek(address // PAGE_BYTES * 8)
    return pagemap.read(pages * 8)[7::8].count(_PRESENT_AND_EXCLUSIVE) >= _FULL_ENOUGH * pages
