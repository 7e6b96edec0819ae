"""Starts processes so that neither they nor their descendants can outlive the test run.

Jobs lead their own sessions and orphans lose their parents, so neither process groups nor the
process tree can tell what a test started. A random tag in the environment can: it is inherited.
"""

import contextlib
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

TAG_VARIABLE = "TEST_PROCESS_TAG"
_OUTPUT_LINES_SHOWN = 60


def find_tagged(tag):
    found = []
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error, OSError):
            if _has_tag(pid, tag):
                found.append(psutil.Process(pid))
    return found


def _has_tag(pid, tag):
    if not psutil.LINUX:
        return psutil.Process(pid).environ().get(TAG_VARIABLE, "").startswith(tag)
    # Waits ask this of every process many times a second, and psutil would parse each variable.
    with open(f"/proc/{pid}/environ", "rb", buffering=0) as environment:
        return f"\0{TAG_VARIABLE}={tag}".encode() in b"\0" + environment.read()


def kill_tagged(tag):
    # Looks again after each round, because a process may fork between the search and the signal.
    deadline = time.monotonic() + 10
    while (found := find_tagged(tag)) and time.monotonic() < deadline:
        for process in found:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()


def execute(command, cwd, env, output_path, pass_fds=()):
    with output_path.open("ab") as output:
        return subprocess.Popen(
            command,
            cwd=cwd,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            pass_fds=pass_fds,
            start_new_session=True,
        )


class Sandbox:
    """A temporary directory and the processes started in it.

    A janitor process removes both when its input closes, so also when pytest is killed.
    """

    def __init__(self):
        self._tag = secrets.token_hex(8)
        self._directory = Path(tempfile.mkdtemp(prefix="milvaion-tests-"))
        self._janitor = subprocess.Popen(
            [sys.executable, "-P", __file__, self._tag, self._directory],
            stdin=subprocess.PIPE,
            start_new_session=True,
        )

    def new_directory(self, name):
        return Path(tempfile.mkdtemp(prefix=f"{name}-", dir=self._directory))

    def spawn(self, command, *, cwd, env=None, start=execute):
        tag = f"{self._tag}-{secrets.token_hex(4)}"
        output_path = self._directory / f"{tag}.log"
        output_path.touch()
        popen = start(command, cwd, {**(env or os.environ), TAG_VARIABLE: tag}, output_path)
        return Process(popen, tag, output_path)

    def close(self):
        self._janitor.communicate()


class Process:
    """A command, with its standard output and error in one file."""

    def __init__(self, popen, tag, output_path):
        self.pid = popen.pid
        self._popen = popen
        self._tag = tag
        self._output_path = output_path

    @property
    def output(self):
        return self._output_path.read_text(errors="replace")

    @property
    def exit_code(self):
        """None while it runs, and minus the signal's number if one killed it."""
        return self._popen.poll()

    def last_lines(self):
        return "\n".join(line[:500] for line in self.output.splitlines()[-_OUTPUT_LINES_SHOWN:])

    def send_signal(self, number):
        self._popen.send_signal(number)

    def family(self):
        """It and all that it started, orphans too, as `psutil.Process`. Zombies are left out."""
        return find_tagged(self._tag)

    def destroy(self):
        self._popen.kill()
        kill_tagged(self._tag)
        self._popen.wait()


def _clean_up_when_input_closes(tag, directory):
    sys.stdin.read()
    kill_tagged(tag)
    shutil.rmtree(directory, ignore_errors=True)


if __name__ == "__main__":
    _clean_up_when_input_closes(*sys.argv[1:])
