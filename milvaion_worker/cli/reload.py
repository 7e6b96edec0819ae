"""Runs the worker as a child, and starts it anew when a source file changes."""

import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import watchfiles

from milvaion_worker.cli.output.terminal import echo, paint

_TICK_MS = 100


def run_with_reload(app: str, arguments: Sequence[str]) -> int:
    """Return the exit code. `arguments` are those of `run`, without `--reload`."""
    reloader = _Reloader([sys.executable, "-P", "-m", "milvaion_worker", "run", *arguments])
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), lambda *_: reloader.stop())
    try:
        return reloader.run(_directories(app))
    finally:
        reloader.stop()


def _directories(app: str) -> set[Path]:
    file = Path(app if os.path.isfile(app) else app.rpartition(":")[0]).resolve()
    return {Path.cwd(), file.parent} if file.is_file() else {Path.cwd()}


class _Reloader:
    def __init__(self, command: Sequence[str]) -> None:
        self._command = command
        self._worker: subprocess.Popen[bytes] | None = None
        self._is_outdated = True
        self._is_stopping = False

    def stop(self) -> None:
        self._is_stopping = True
        self._drain()

    def run(self, directories: set[Path]) -> int:
        # The worker first starts inside the loop, once the watch is active, so no change is missed.
        for changes in watchfiles.watch(
            *directories,
            watch_filter=watchfiles.PythonFilter(),
            rust_timeout=_TICK_MS,
            yield_on_timeout=True,
            ignore_permission_denied=True,
        ):
            if changes and not self._is_stopping:
                _say(f"{os.path.relpath(min(path for _, path in changes))} changed. Restarting.")
                self._is_outdated = True
                self._drain()
            if (exit_code := self._supervise()) is not None:
                return exit_code
        return 0

    def _supervise(self) -> int | None:
        """Start the worker if it is outdated. Returns an exit code when it is time to exit."""
        exit_code = self._worker.poll() if self._worker else 0
        if exit_code is None:
            return None
        if self._is_stopping:
            return max(exit_code, 0)
        if self._is_outdated:
            self._is_outdated = False
            # A new session, or Ctrl+C plus our SIGTERM would cut the worker's drain short.
            self._worker = subprocess.Popen(self._command, start_new_session=True)
        elif self._worker and exit_code:
            self._worker = None
            _say(f"The worker exited with code {exit_code}. Waiting for a change.")
        elif self._worker:  # The worker met a stop condition.
            return 0
        return None

    def _drain(self) -> None:
        if self._worker:
            self._worker.terminate()


def _say(text: str) -> None:
    echo(paint(text, "yellow"), err=True)
