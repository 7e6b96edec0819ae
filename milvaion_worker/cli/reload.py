"""Runs the worker as a child, and starts it anew when a source file changes."""

import importlib.util
import math
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import watchfiles

from milvaion_worker.cli.output.terminal import echo, paint

_TICK_MS = 100
_TIME_TO_EXIT = 20.0
"""For a worker that was told to hurry, before it is killed."""


class Reloader:
    """`arguments` are those of `milvaion-worker` in the child.

    After a change, running jobs get `patience` seconds before the worker is told to hurry.
    With `outlives_worker`, it waits for a change even after the worker has stopped in order.
    """

    def __init__(
        self,
        arguments: Sequence[str],
        *,
        patience: float = math.inf,
        outlives_worker: bool = False,
        on_change: Callable[[], object] = lambda: None,
        on_exit: Callable[[], object] = lambda: None,
    ) -> None:
        self._command = [sys.executable, "-P", "-m", "milvaion_worker", *arguments]
        self._patience = patience
        self._outlives_worker = outlives_worker
        self._on_change = on_change
        self._on_exit = on_exit
        self._worker: subprocess.Popen[bytes] | None = None
        self._hurry_at = self._kill_at = math.inf
        self._is_outdated = True
        self._is_stopping = False

    def run(self, app: str) -> int:
        """Return the exit code."""
        for name in ("SIGINT", "SIGTERM", "SIGHUP"):
            if hasattr(signal, name):
                signal.signal(getattr(signal, name), lambda *_: self._stop())
        try:
            return self._watch(_directories(app))
        finally:
            self._stop()

    def _watch(self, directories: set[Path]) -> int:
        # The worker first starts inside the loop, once the watch is active, so no change is missed.
        for changes in watchfiles.watch(
            *directories,
            watch_filter=watchfiles.PythonFilter(),
            rust_timeout=_TICK_MS,
            yield_on_timeout=True,
            ignore_permission_denied=True,
        ):
            if changes and not self._is_stopping:
                self._restart(sorted(path for _, path in changes))
            if (exit_code := self._supervise()) is not None:
                return exit_code
        return 0

    def _restart(self, changed: list[str]) -> None:
        self._on_change()
        _say(f"{os.path.relpath(changed[0])} changed. Restarting.")
        for path in changed:  # Python misses an edit that keeps the file's size and its second.
            with suppress(OSError):
                os.remove(importlib.util.cache_from_source(path))
        # A second signal interrupts the running jobs. With no deadline, only another change can.
        if not self._is_outdated or self._patience == math.inf:
            self._drain()
        if not self._is_outdated:
            self._hurry_at = time.monotonic() + self._patience
            self._kill_at = self._hurry_at + _TIME_TO_EXIT
        self._is_outdated = True

    def _supervise(self) -> int | None:
        """Start the worker if it is outdated. Returns an exit code when it is time to exit."""
        exit_code = self._worker.poll() if self._worker else 0
        if self._worker and exit_code is None:
            self._press(self._worker)
            return None
        has_exited, self._worker = bool(self._worker), None
        if has_exited:
            self._on_exit()
        if self._is_stopping:
            return max(exit_code or 0, 0)
        if self._is_outdated:
            self._is_outdated = False
            self._hurry_at = self._kill_at = math.inf
            # A new session, or Ctrl+C plus our SIGTERM would cut the worker's drain short.
            self._worker = subprocess.Popen(self._command, start_new_session=True)
        elif exit_code or (has_exited and self._outlives_worker):
            _say(f"The worker exited with code {exit_code}. Waiting for a change.")
        elif has_exited:  # The worker met a stop condition.
            return 0
        return None

    def _press(self, worker: subprocess.Popen[bytes]) -> None:
        if time.monotonic() >= self._kill_at:
            worker.kill()
        elif time.monotonic() >= self._hurry_at:
            self._hurry_at = math.inf
            worker.terminate()

    def _stop(self) -> None:
        self._is_stopping = True
        self._drain()

    def _drain(self) -> None:
        if self._worker:
            self._worker.terminate()


def _directories(app: str) -> set[Path]:
    file = Path(app if os.path.isfile(app) else app.rpartition(":")[0]).resolve()
    return {Path.cwd(), file.parent} if file.is_file() else {Path.cwd()}


def _say(text: str) -> None:
    echo(paint(text, "yellow"), err=True)
