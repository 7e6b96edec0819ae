"""Tells an outage from a shortage on this machine, and both from a bug of ours."""

import errno
import os
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

from milvaion_worker.errors import ConfigurationError

_SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS)
_NO_THREAD = "can't start new thread"


class Cause(Enum):
    OUTAGE = auto()
    """The server is away, silent or refusing."""
    SHORTAGE = auto()
    """This process has run out of descriptors, threads or memory."""
    BUG = auto()


@dataclass(frozen=True)
class Problem:
    cause: Cause
    text: str
    """For a bug, only the error's type and location, since its message may quote job data."""

    def sentence(self, server: str) -> str:
        opening = "No connection to" if self.cause is Cause.OUTAGE else "Cannot use"
        return f"{opening} {server}: {self.text}"


def diagnose(error: Exception) -> Problem:
    """Classify an error. Callers must first turn their library's network errors into `OSError`."""
    if shortage := next(filter(None, map(_name_shortage, _chain(error))), None):
        return Problem(Cause.SHORTAGE, f"this process is at a limit ({shortage})")
    if isinstance(error, TimeoutError):
        return Problem(Cause.OUTAGE, "it did not answer in time")
    if isinstance(error, OSError | ConfigurationError):
        return Problem(Cause.OUTAGE, str(error).rstrip(".") or type(error).__name__)
    frame = traceback.extract_tb(error.__traceback__)[-1]
    place = f"{Path(frame.filename).name}:{frame.lineno}"
    return Problem(Cause.BUG, f"an internal error ({type(error).__name__} at {place})")


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    """An error and its causes, since the libraries wrap a failed `socket()` in their own errors."""
    seen = set()
    while error and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _name_shortage(error: BaseException) -> str | None:
    match error:
        case OSError(errno=int(number)) if number in _SHORTAGES:
            return os.strerror(number).lower()
        case RuntimeError() if str(error) == _NO_THREAD:
            return _NO_THREAD
        case MemoryError():
            return "out of memory"
    return None
