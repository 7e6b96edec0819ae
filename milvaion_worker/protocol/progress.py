"""A job's progress, which travels as a log entry, since Milvaion has no field for it."""

import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

from milvaion_worker.protocol.logs import LogEntry

CATEGORY = "Progress"


class Progress(NamedTuple):
    """What a job last passed to `ctx.progress`."""

    done: float
    total: float | None = None
    message: str | None = None

    def __str__(self) -> str:
        figures = f"{self.done:,.15g}"
        if self.total:
            percent = round(100.0 * self.done / self.total, 6) // 1  # 0.29 of 1 is just below 29.
            figures += f" of {self.total:,.15g} ({percent:.0f}%)"
        return f"{figures}: {self.message}" if self.message else figures


def progress_entry(progress: Progress) -> LogEntry:
    data = {"Done": progress.done, "Total": progress.total, "Message": progress.message}
    return LogEntry("Information", f"Progress: {progress}", CATEGORY, data)


def read_progress(category: str | None, data: Mapping[str, Any] | None) -> Progress | None:
    """`None` for any other entry, such as one of an app's own logger of this name."""
    if category != CATEGORY or not data or (done := _number(data.get("Done"))) is None:
        return None
    message = data.get("Message")
    return Progress(done, _number(data.get("Total")), message if isinstance(message, str) else None)


def _number(value: Any) -> float | None:
    return value if type(value) in (int, float) and abs(value) <= sys.float_info.max else None
