"""The buffers of standard output and standard error."""

import ctypes
import io
import sys
from contextlib import suppress

_fflush = ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None).fflush


def flush_output() -> None:
    """Empty Python's and C's buffers: a fork would copy them, and a kill would lose them."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(AttributeError, OSError, ValueError):
            stream.flush()
    _fflush(None)


def flush_each_line() -> None:
    """A job that is killed would take its buffered lines with it."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
