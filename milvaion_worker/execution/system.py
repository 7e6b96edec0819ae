"""The system calls that Python does not wrap. Off Linux they do nothing."""

import ctypes
import os
import sys
from contextlib import suppress

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_PR_GET_CHILD_SUBREAPER = 37

_libc = ctypes.CDLL(None)
_prctl = getattr(_libc, "prctl", None)
_fflush = _libc.fflush


def signal_on_parent_death(signal_number: int) -> None:
    if _prctl:
        _prctl(_PR_SET_PDEATHSIG, signal_number, 0, 0, 0)


def adopt_orphans() -> None:
    if _prctl:
        _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def inherits_orphans() -> bool:
    is_subreaper = ctypes.c_int()
    if _prctl:
        _prctl(_PR_GET_CHILD_SUBREAPER, ctypes.byref(is_subreaper), 0, 0, 0)
    return os.getpid() == 1 or bool(is_subreaper.value)


def flush_output() -> None:
    """Empty Python's and C's buffers: a fork would copy them, and `os._exit` would lose them."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(AttributeError, OSError, ValueError):
            stream.flush()
    _fflush(None)


def children(pid: int) -> list[int]:
    found: list[int] = []
    with suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            found += children_of_thread(pid, int(thread))
    return found


def children_of_thread(pid: int, thread: int) -> list[int]:
    try:
        with open(f"/proc/{pid}/task/{thread}/children", "rb", buffering=0) as listing:
            return list(map(int, listing.read().split()))
    except OSError:
        return []


def descendants(pid: int) -> list[int]:
    found = children(pid)
    for child in found:  # Grows as it goes.
        found += children(child)
    return found


def kill_group(group: int) -> bool:
    """Say whether anything was left to kill."""
    try:
        os.killpg(group, 9)
    except OSError:
        return False
    return True
