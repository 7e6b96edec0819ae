"""A Windows job object: a set of processes that no member or descendant can leave."""

import ctypes
from ctypes import wintypes

_BASIC_PROCESS_ID_LIST = 3
_EXTENDED_LIMIT_INFORMATION = 9
_DIE_ON_UNHANDLED_EXCEPTION = 0x400
"""Or Windows Error Reporting would keep a crashed process alive behind a dialog."""
_KILL_ON_JOB_CLOSE = 0x2000
"""Only the worker has a handle, so its death kills every job."""
_ERROR_MORE_DATA = 234
_MOST_LISTED = 1024
_KILLED = 1


class _ExtendedLimits(ctypes.Structure):
    """JOBOBJECT_EXTENDED_LIMIT_INFORMATION, with its nested structures laid out flat."""

    _fields_ = (
        ("time_limits", ctypes.c_int64 * 2),
        ("flags", wintypes.DWORD),
        ("working_set_limits", ctypes.c_size_t * 2),
        ("process_limit", wintypes.DWORD),
        ("affinity", ctypes.c_size_t),
        ("classes", wintypes.DWORD * 2),
        ("io_counters", ctypes.c_uint64 * 6),
        ("memory_limits_and_peaks", ctypes.c_size_t * 4),
    )


class _ProcessIds(ctypes.Structure):
    _fields_ = (
        ("assigned", wintypes.DWORD),
        ("listed", wintypes.DWORD),
        ("ids", ctypes.c_size_t * _MOST_LISTED),
    )


_kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel32.CreateJobObjectW.restype = wintypes.HANDLE


class JobObject:
    def __init__(self) -> None:
        self._handle = wintypes.HANDLE(_checked(_kernel32.CreateJobObjectW(None, None)))
        limits = _ExtendedLimits(flags=_KILL_ON_JOB_CLOSE | _DIE_ON_UNHANDLED_EXCEPTION)
        _checked(
            _kernel32.SetInformationJobObject(
                self._handle,
                _EXTENDED_LIMIT_INFORMATION,
                ctypes.byref(limits),
                ctypes.sizeof(limits),
            )
        )

    def add(self, process_handle: int) -> None:
        _checked(_kernel32.AssignProcessToJobObject(self._handle, wintypes.HANDLE(process_handle)))

    def pids(self) -> list[int]:
        found = _ProcessIds()
        is_listed = _kernel32.QueryInformationJobObject(
            self._handle, _BASIC_PROCESS_ID_LIST, ctypes.byref(found), ctypes.sizeof(found), None
        )
        _checked(is_listed or ctypes.get_last_error() == _ERROR_MORE_DATA)
        return list(found.ids[: found.listed])

    def kill(self) -> None:
        _kernel32.TerminateJobObject(self._handle, _KILLED)

    def close(self) -> None:
        _kernel32.CloseHandle(self._handle)


def _checked(result: int) -> int:
    if not result:
        raise ctypes.WinError(ctypes.get_last_error())
    return result
