"""The progress of runs: a bar for each on a terminal, and otherwise a line now and then."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TextIO

from milvaion_worker.cli.output.status_area import StatusArea
from milvaion_worker.cli.output.terminal import paint
from milvaion_worker.protocol.progress import Progress

_BAR_WIDTH = 20
_SECONDS_BETWEEN_LINES = 5.0


@dataclass
class _Run:
    job_name: str
    progress: Progress
    printed: Progress | None = None
    printed_at: float = -math.inf


class ProgressView:
    def __init__(self, stream: TextIO, print_line: Callable[[str, str], object]) -> None:
        """`print_line` takes a job's name and its progress as text, which it has to escape."""
        self._area = StatusArea(stream)
        self._print_line = print_line
        self._runs: dict[str, _Run] = {}

    def update(self, run_id: str, job_name: str, progress: Progress) -> None:
        run = self._runs.setdefault(run_id, _Run(job_name, progress))
        run.progress = progress
        if self._area.is_possible:
            self._draw()
        elif time.monotonic() >= run.printed_at + _SECONDS_BETWEEN_LINES:
            self._print(run)

    def end(self, run_id: str) -> None:
        """A line takes the bar's place, to show how far the run came."""
        if run := self._runs.pop(run_id, None):
            self._draw()
            self._print(run)

    def close(self) -> None:
        """Remove the bars that are left. Their figures may be out of date, so no line stays."""
        self._runs.clear()
        self._draw()

    def _draw(self) -> None:
        runs = list(self._runs.values()) if self._area.is_possible else []
        width = max((len(run.job_name) for run in runs), default=0)
        self._area.show([paint(f"{run.job_name:{width}}  {_bar(run.progress)}") for run in runs])

    def _print(self, run: _Run) -> None:
        if run.progress != run.printed:
            run.printed, run.printed_at = run.progress, time.monotonic()
            self._print_line(run.job_name, str(run.progress))


def _bar(progress: Progress) -> str:
    if not progress.total:
        return str(progress)
    filled = int(_BAR_WIDTH * min(max(progress.done / progress.total, 0), 1))
    return f"[{'#' * filled:-<{_BAR_WIDTH}}]  {progress}"
