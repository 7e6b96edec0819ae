"""Under `make test-windows`, each worker is Windows' own CPython, run by Wine.

Pytest, the servers and the stand-in for the scheduler still run on Linux.
"""

import copyreg
import os
import subprocess
from pathlib import Path, PosixPath

import psutil

DIRECTORY = os.environ.get("TEST_WINDOWS")
"""Where `scripts/install_windows.sh` has installed it. `None` in any other run."""

_SITE = Path(__file__).with_name("wine_site")

if DIRECTORY and os.name == "posix":
    # Wine reads a Linux path as one on the current drive, which is Linux's root.
    copyreg.pickle(PosixPath, lambda path: (Path, (str(path),)))


def python():
    return ["wine", f"{DIRECTORY}/python/python.exe"]


def variables(project):
    return {
        "PYTHONPATH": f"{project};{_SITE}",
        "WINEPATH": f"{DIRECTORY}/python;{DIRECTORY}/python/Library/bin",
    }


class Execution(subprocess.Popen):
    """Give it to `Sandbox.spawn`. Python under Wine needs its output to be a pipe, not a file."""

    def __init__(self, command, cwd, env, output_path):
        with output_path.open("ab") as output:
            self._copier = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=output)
        with self._copier.stdin as pipe:
            streams = {"stdin": subprocess.DEVNULL, "stdout": pipe, "stderr": pipe}
            super().__init__(command, cwd=cwd, env=env, start_new_session=True, **streams)

    def poll(self):
        """The exit code comes only once all the output has."""
        return None if self._copier.poll() is None else super().poll()


def find_process(pid):
    """The process that knows itself by this id, as `psutil.Process`. `None` if it is gone."""
    if not DIRECTORY:
        return psutil.Process(pid) if psutil.pid_exists(pid) else None
    for process in psutil.process_iter(["name"]):
        if process.info["name"] == f"wine-{pid}" and not has_ended(process):
            return psutil.Process(process.pid)
    return None


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
