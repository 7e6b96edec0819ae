"""Shows what jobs do as it happens, one event after another."""

import json
import sys
import time
from collections.abc import Iterable

from milvaion_worker.cli.output.progress_view import ProgressView
from milvaion_worker.cli.output.terminal import echo, lines_of, paint
from milvaion_worker.events import JobEvent, JobFailed, JobFinished, JobLogged, JobStarted
from milvaion_worker.local_scheduler.messages import JobSkipped
from milvaion_worker.protocol.outcomes import Status
from milvaion_worker.protocol.progress import read_progress

_LEVELS = {
    "Debug": ("debug", "bright_black"),
    "Information": ("info", None),
    "Warning": ("warning", "yellow"),
    "Error": ("error", "red"),
}
_STATUS_COLOURS = {
    Status.RUNNING: "cyan",
    Status.COMPLETED: "green",
    Status.CANCELLED: "yellow",
    Status.SKIPPED: "yellow",
}
_NOTES_ON_OUTCOMES = ("UserDefined", "Retry")
"""Log categories that repeat, for the dashboard, what `JobFailed` and `JobFinished` say."""
_LABEL_WIDTH = len("Completed")


def status_name(status: Status) -> str:
    """The status as the dashboard spells it."""
    return status.name.title().replace("_", "")


class LiveView:
    """`job_names` adds a column that tells jobs apart. `brief` keeps each event to one line."""

    def __init__(
        self,
        job_names: Iterable[str] = (),
        *,
        skips_waits: bool = False,
        brief: bool = False,
        err: bool = False,
    ) -> None:
        self._name_width = max(map(len, job_names), default=0)
        self._skips_waits = skips_waits
        self._brief = brief
        self._err = err
        self._began = time.monotonic()
        self._last_error = ""
        self._progress = ProgressView(
            sys.stderr if err else sys.stdout, lambda name, text: self.say(name, "progress", text)
        )

    def close(self) -> None:
        self._progress.close()

    def make_room_for(self, job_names: Iterable[str]) -> None:
        """Add the column of names from here on, or widen it."""
        self._name_width = max([self._name_width, *map(len, job_names)])

    def show(self, event: JobEvent) -> None:
        if isinstance(event, JobFailed | JobFinished):
            self._progress.end(event.occurrence_id)
        match event:
            case JobStarted(retry_count=count):
                self.say(event.job_name, "Running", f"retry {count}" if count else "", "cyan")
            case JobLogged() if progress := read_progress(event.category, event.data):
                self._progress.update(event.occurrence_id, event.job_name, progress)
            case JobLogged() if event.category not in _NOTES_ON_OUTCOMES:
                label, colour = _LEVELS[event.level]
                self.say(event.job_name, label, _log_text(event), colour)
            case JobFailed(error=error):
                # Retries mostly fail alike, and one copy of the traceback is enough.
                text = lines_of(error)[0] if error == self._last_error else error
                self._last_error = error
                self.say(event.job_name, "error", text, "red")
            case JobFinished():
                self.say(event.job_name, *self._ending(event))
            case JobSkipped(error=why):
                self.say(event.job_name, "Skipped", why, "yellow")

    def say_status(self, name: str, status: Status, text: str = "") -> None:
        self.say(name, status_name(status), text, _STATUS_COLOURS.get(status, "red"))

    def say(self, job_name: str, label: str, text: str, colour: str | None = None) -> None:
        margin = f"{time.monotonic() - self._began:6.2f}s  "
        if self._name_width:
            margin += f"{job_name:{self._name_width}}  "
        first, *rest = lines_of(text)
        heading = paint(label.ljust(_LABEL_WIDTH) if first else label, colour)
        echo(f"{paint(margin, 'bright_black')}{heading}  {paint(first)}".rstrip(), err=self._err)
        for line in () if self._brief else rest:
            echo(" " * (len(margin) + _LABEL_WIDTH + 2) + paint(line), err=self._err)

    def _ending(self, event: JobFinished) -> tuple[str, str, str]:
        if event.retry_in is not None:
            label = "Deferred" if event.outcome == "deferred" else "Retrying"
            skipped = " (wait skipped)" if self._skips_waits else ""
            return label, f"in {round(event.retry_in, 1):g} s{skipped}", "yellow"
        if event.status is Status.RUNNING:
            return "Queued", "because the worker is stopping", "yellow"
        if event.outcome == "duplicate":
            return "Duplicate", "", "yellow"
        text = f"after {event.duration:.2f} s"
        if event.outcome == "retry_after":
            text += ", by RetryAfter. Milvaion reruns only workflow steps; other jobs raise Defer."
        return status_name(event.status), text, _STATUS_COLOURS.get(event.status, "red")


def _log_text(event: JobLogged) -> str:
    data = dict(event.data or {})
    stack = data.pop("StackTrace", None)
    text = f"{event.message} {json.dumps(data, ensure_ascii=False)}" if data else event.message
    return f"{text}\n{stack}" if stack else text
