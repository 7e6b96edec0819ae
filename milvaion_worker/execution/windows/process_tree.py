"""A spawned process on Windows, with all that it starts."""

import os
import pickle
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, closing, suppress

from milvaion_worker.execution import frames
from milvaion_worker.execution.process_source import UNKILLABLE_AFTER
from milvaion_worker.execution.spawn.interpreter import JOB_MODULE, command_for
from milvaion_worker.execution.windows.job_object import JobObject

_POLL_INTERVAL = 0.005


class ProcessTree:
    """Creating one starts the process. `connection` then belongs to the caller."""

    why_no_stack = "it holds the GIL"

    def __init__(self) -> None:
        self._lock = threading.Lock()
        """Windows reuses a closed handle's number at once, so none may be used after `close`."""
        self._is_closed = False
        with ExitStack() as unless_started, ExitStack() as resources:
            self.connection, theirs = socket.socketpair()
            unless_started.callback(self.connection.close)
            # The pair is a TCP connection. If the job's death closed its end, the reset would
            # discard the job's last frames, so the worker keeps that end open too.
            resources.enter_context(theirs)
            for end in (self.connection, theirs):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            self._stack = resources.enter_context(tempfile.NamedTemporaryFile(buffering=0))
            self._job_object = resources.enter_context(closing(JobObject()))
            self._process = _start_interpreter()
            self.pid = self._process.pid
            assert self._process.stdin
            # The process waits for this input, so it starts nothing before it is in the job object.
            with self._process.stdin as greeting:
                self._job_object.add(self._process._handle)  # type: ignore[attr-defined]
                pickle.dump((theirs.share(self.pid), self._stack.name), greeting)
            self._resources = resources.pop_all()
            unless_started.pop_all()

    @property
    def has_job_ended(self) -> bool:
        return self._process.poll() is not None

    def interrupt(self) -> None:
        """There is no signal to send: a thread of the job reads the frame."""

    def kill(self) -> None:
        with self._lock:
            if not self._is_closed:
                self._job_object.kill()

    def kill_subprocesses(self) -> bool:
        self.kill()
        return bool(self.pids())

    kill_orphans = kill

    def pids(self) -> list[int]:
        with self._lock, suppress(OSError):
            if not self._is_closed:
                return self._job_object.pids()
        return []

    def wait(self) -> int:
        """Block until the job has ended and its subprocesses are killed. Returns its exit code."""
        code = self._process.wait()
        deadline = time.monotonic() + UNKILLABLE_AFTER
        while self.kill_subprocesses() and time.monotonic() < deadline:
            time.sleep(_POLL_INTERVAL)
        return code

    def read_stack(self) -> str:
        self._stack.seek(0, os.SEEK_CUR)  # Or Wine reads nothing more once it has met the end.
        return self._stack.read(frames.READ_SIZE).decode(errors="replace")

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self._resources.close()


def _start_interpreter() -> subprocess.Popen[bytes]:
    # A virtual environment's python.exe only launches the real one, which would have another pid.
    # `multiprocessing` avoids it in the same way.
    interpreter, environment = sys._base_executable, dict(os.environ)  # type: ignore[attr-defined]
    if interpreter != sys.executable:
        environment["__PYVENV_LAUNCHER__"] = sys.executable
    return subprocess.Popen(
        [interpreter, *command_for(JOB_MODULE)[1:]],
        stdin=subprocess.PIPE,
        env=environment,
        # A new group ignores Ctrl+C, which is to drain the worker and not to fail its jobs.
        creationflags=subprocess.CREATE_NEW_PROCESS_GROUP,
    )
