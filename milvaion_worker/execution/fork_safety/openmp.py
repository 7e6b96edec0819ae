"""OpenMP's pool of threads, which a fork does not copy.

GNU's libgomp keeps a pool for each thread that has used it, and in a child waits for ever for the
pool of the thread that forked. The pools of other threads do no harm. LLVM's and Intel's runtimes
start a new pool after a fork by themselves.
"""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

_PAUSE_FUNCTION = "omp_pause_resource_all"
_HARD_PAUSE = 2
_LONGEST_SPIN = 0.5


def release_threads() -> None:
    """End the calling thread's pools just before it forks. Each job then starts its own."""
    for path in _loaded_copies():
        if pause := _pause_function(path):
            pause(_HARD_PAUSE)


def find_unreleasable_pools() -> Iterator[str]:
    """The path of each libgomp that has a pool and, being older than GCC 9, cannot end it."""
    for path, mappings in _loaded_copies().items():
        if not _pause_function(path) and any(
            address in mapping for address in _waiting_addresses() for mapping in mappings
        ):
            yield path


def _loaded_copies() -> dict[str, list[range]]:
    """Where each is mapped. A wheel brings its own, named like `libgomp-e985bcbb.so.1.0.0`."""
    copies: dict[str, list[range]] = {}
    with suppress(OSError), open("/proc/self/maps", "rb") as maps:
        for line in maps:
            if b"/libgomp" in line:
                addresses, *_, path = os.fsdecode(line).rstrip("\n").split(maxsplit=5)
                if os.path.basename(path).startswith("libgomp"):
                    start, end = (int(address, 16) for address in addresses.split("-"))
                    copies.setdefault(path.removesuffix(" (deleted)"), []).append(range(start, end))
    return copies


def _pause_function(path: str) -> Callable[[int], object] | None:
    try:
        import ctypes

        return ctypes.CDLL(path, os.RTLD_NOLOAD)[_PAUSE_FUNCTION]
    except (AttributeError, ImportError, OSError):
        return None


def _waiting_addresses() -> Iterator[int]:
    """The instruction at which each thread waits, since a pool's threads have no name."""
    # An idle thread of a pool spins for some milliseconds before it waits in the kernel.
    deadline = time.monotonic() + _LONGEST_SPIN
    for task in Path("/proc/self/task").glob("*/syscall"):
        with suppress(OSError, ValueError):
            while (state := task.read_text()).startswith("running") and time.monotonic() < deadline:
                time.sleep(0.01)
            yield int(state.split()[-1], 16)
