"""Linux process facilities that Python does not wrap. Elsewhere most of these do nothing."""

import ctypes
import os
import struct
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

_PR_SET_PDEATHSIG = 1
_PR_SET_MM, _PR_SET_MM_MAP = 35, 14
_PR_SET_CHILD_SUBREAPER = 36
_PR_GET_CHILD_SUBREAPER = 37

PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")

_prctl = getattr(ctypes.CDLL(None), "prctl", None)


class PageCounters(NamedTuple):
    """A process cannot take memory, or copy a page that it shared, without changing these."""

    faults: int
    resident_bytes: int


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


def move_command_line(address: int, size: int) -> None:
    """Have /proc show this memory as the arguments. Only a whole new map needs no privilege."""
    if not (_prctl and len(fields := _stat_fields(os.getpid())) > 48):
        return
    code, data, variables = fields[23:25], fields[42:44], fields[47:49]
    stack, heap = fields[25], fields[44]
    sbrk = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_ssize_t)(("sbrk", ctypes.CDLL(None)))
    addresses = (*code, *data, heap, sbrk(0), stack, address, address + size, *variables)
    memory_map = struct.pack("11QPIi", *map(int, addresses), 0, 0, -1)  # A `struct prctl_mm_map`.
    _prctl(_PR_SET_MM, _PR_SET_MM_MAP, memory_map, len(memory_map), 0)


def children(pid: int) -> list[int]:
    if sys.platform != "linux":
        import psutil

        with suppress(psutil.Error):
            return [child.pid for child in psutil.Process(pid).children()]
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
    for child in found:  # The list grows during the loop, so every generation is visited.
        found += children(child)
    return found


def children_by_session(pid: int) -> dict[int, list[int]]:
    sessions: dict[int, list[int]] = {}
    for child in children(pid):
        with suppress(OSError):
            sessions.setdefault(os.getsid(child), []).append(child)
    return sessions


def members_of_group(group: int) -> list[int]:
    return _members_of(group, os.getpgid)


def members_of_session(session: int) -> list[int]:
    return _members_of(session, os.getsid)


def _members_of(leader: int, leader_of: Callable[[int], int]) -> list[int]:
    members = []
    for pid in _all_pids():
        with suppress(OSError):
            if leader_of(pid) == leader:
                members.append(pid)
    return members


def command_line(pid: int) -> list[str]:
    if sys.platform != "linux":
        import psutil

        with suppress(psutil.Error):
            return psutil.Process(pid).cmdline()
    with suppress(OSError), open(f"/proc/{pid}/cmdline", "rb", buffering=0) as arguments:
        return os.fsdecode(arguments.read()).split("\0")
    return []


def is_open_to(pid: int, signal_number: int) -> bool:
    """Whether the process is known to neither block nor ignore the signal."""
    if not (fields := _stat_fields(pid)):
        return False
    blocked, ignored = int(fields[29]), int(fields[30])
    return not (blocked | ignored) & 1 << (signal_number - 1)


def page_counters(pid: int) -> PageCounters | None:
    if not (fields := _stat_fields(pid)):
        return None
    minor_faults, major_faults, resident_pages = int(fields[7]), int(fields[9]), int(fields[21])
    return PageCounters(minor_faults + major_faults, resident_pages * PAGE_BYTES)


def signal_group(group: int, signal_number: int) -> bool:
    """Say whether anything was left to signal."""
    try:
        os.killpg(group, signal_number)
    except OSError:
        return False
    return True


def _all_pids() -> list[int]:
    if sys.platform != "linux":
        import psutil

        return psutil.pids()
    with suppress(OSError):
        return [int(name) for name in os.listdir("/proc") if name.isdigit()]
    return []


def _stat_fields(pid: int) -> list[bytes]:
    """Those that follow the command's name."""
    try:
        with open(f"/proc/{pid}/stat", "rb", buffering=0) as stat:
            return stat.read(1024).rpartition(b")")[2].split()
    except OSError:
        return []
