"""The app's code that has called into the SDK."""

import inspect
from types import FrameType
from typing import Any

_PACKAGE = __name__.partition(".")[0]


def calling_place() -> str:
    """The file and the line of the app's code that has called into the SDK."""
    frame = _calling_frame()
    return f"{frame.f_code.co_filename}:{frame.f_lineno}" if frame else "an unknown place"


def callers_locals() -> dict[str, Any]:
    """The local names of the function that registers a job: a test often defines types there."""
    frame = _calling_frame()
    return dict(frame.f_locals) if frame and frame.f_locals is not frame.f_globals else {}


def _calling_frame() -> FrameType | None:
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == _PACKAGE:
        frame = frame.f_back
    return frame
