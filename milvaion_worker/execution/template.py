"""The template process: it holds the user's warmed state, forks jobs, and reaps them.

The worker cannot fork jobs itself. Its libraries run threads, and a job that inherited its broker
socket would keep a dead worker's messages locked.
"""

import gc
import io
import os
import select
import signal
import socket
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NoReturn

from milvaion_worker.execution import frames, system
from milvaion_worker.execution.frames import Exited, Fork, Forked, ForkFailed, FromTemplate, Ping
from milvaion_worker.execution.job_process import JobProcess
from milvaion_worker.execution.resources import explain_refusal
from milvaion_worker.jobs.registration.app import App
from milvaion_worker.jobs.running import logging_bridge

UNKILLABLE_AFTER = 5.0
"""A process in uninterruptible I/O outlasts SIGKILL, and must not hold up the report."""

_POLL_INTERVAL = 0.005


@dataclass
class Template:
    """The worker's handle on its template."""

    pid: int
    connection: socket.socket
    _exit_code: int | None = None

    @classmethod
    def start(cls, app: App) -> "Template":
        """Call this before the process has any thread, event loop or connection of ours."""
        if any(job.needs_event_loop for job in app.jobs.values()):
            import milvaion_worker.jobs.running.event_loop  # noqa: F401 - once here, not in every job
        ours, theirs = _socket_pair()
        worker_pid = os.getpid()
        system.flush_output()
        resume_collecting = gc.enable if gc.isenabled() else gc.disable

        def serve() -> None:
            gc.freeze()
            resume_collecting()
            ours.close()
            with logging_bridge.installed(app.options.job_log_level):
                _Server(app, theirs, worker_pid).serve()

        # No collection until the template has frozen the heap, or both would finalize the garbage.
        gc.disable()
        try:
            pid = _fork(serve)
        except OSError as error:
            raise RuntimeError(
                f"The worker cannot fork, because {explain_refusal(error)}."
            ) from None
        finally:
            resume_collecting()
        theirs.close()
        return cls(pid, ours)

    def close(self) -> None:
        """Hang up, which makes the template kill the remaining jobs and exit."""
        frames.hang_up(self.connection)
        if self._wait(UNKILLABLE_AFTER + 1) is None:
            self.kill()

    def kill(self) -> int:
        """Kill the template and its descendants, unless it has ended. Returns its exit code."""
        if self._wait(0) is None:
            for pid in (self.pid, *system.descendants(self.pid)):
                with suppress(OSError):
                    os.kill(pid, signal.SIGKILL)
        code = self._wait(1)
        return -signal.SIGKILL if code is None else code

    def _wait(self, timeout: float) -> int | None:
        deadline = time.monotonic() + timeout
        while self._exit_code is None:
            try:
                pid, status = os.waitpid(self.pid, os.WNOHANG)
            except ChildProcessError:  # The app has reaped the template.
                pid, status = self.pid, 0
            if pid:
                self._exit_code = os.waitstatus_to_exitcode(status)
            elif time.monotonic() >= deadline:
                break
            else:
                time.sleep(_POLL_INTERVAL)
        return self._exit_code


@dataclass
class _Dying:
    groups: set[int]
    code: int
    deadline: float


class _Server:
    def __init__(self, app: App, worker: socket.socket, worker_pid: int) -> None:
        self._worker = worker
        self._worker_pid = worker_pid
        self._reader = frames.FrameReader(frames.TO_TEMPLATE)
        self._jobs: set[int] = set()
        self._dying: dict[int, _Dying] = {}

        _leave_terminal()
        self._job_process = JobProcess(app)
        self._wakeups, self._waker = os.pipe()
        os.set_blocking(self._waker, False)
        signal.set_wakeup_fd(self._waker, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        # The worker's death only wakes us: a fatal signal would orphan the jobs' subprocesses.
        system.signal_on_parent_death(signal.SIGCHLD)
        system.adopt_orphans()
        # A collection in a job would touch, and so copy, every page of the warmed state.
        gc.freeze()

    def serve(self) -> None:
        # Unlike epoll, poll() has no descriptor for jobs to inherit.
        readable = select.poll()
        readable.register(self._worker, select.POLLIN)
        readable.register(self._wakeups, select.POLLIN)
        try:
            while os.getppid() == self._worker_pid:
                for fd, _ in readable.poll(1000 * _POLL_INTERVAL if self._dying else None):
                    if fd == self._wakeups:
                        os.read(self._wakeups, frames.READ_SIZE)
                    else:
                        self._handle_worker_frames()
                self._reap()
                self._report_exits()
        except ConnectionError:
            return
        finally:
            self._kill_everything()

    def _handle_worker_frames(self) -> None:
        data = self._worker.recv(frames.READ_SIZE)
        if not data:
            raise ConnectionError
        for frame in self._reader.feed(data):
            match frame:
                case Fork():
                    self._fork_job()
                case Ping():
                    self._tell_worker(frame)

    def _fork_job(self) -> None:
        descriptors: list[int] = []
        try:
            descriptors += (end.detach() for end in _socket_pair())
            descriptors += os.pipe()
            template_pid = os.getpid()
            pid = _fork(lambda: self._become_job(template_pid, *descriptors))
            self._jobs.add(pid)
            self._tell_worker(Forked(pid), descriptors[::2])
        except OSError as error:
            self._tell_worker(ForkFailed(explain_refusal(error)))
        finally:
            for descriptor in descriptors:
                os.close(descriptor)

    def _become_job(
        self, template_pid: int, workers_end: int, own_end: int, stack_reader: int, stack_pipe: int
    ) -> None:
        os.setsid()
        system.signal_on_parent_death(signal.SIGKILL)
        if os.getppid() != template_pid:
            return
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        for fd in (self._worker.detach(), self._wakeups, self._waker, workers_end, stack_reader):
            os.close(fd)
        os.set_blocking(stack_pipe, False)
        connection = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM, 0, own_end)
        connection.setblocking(True)
        self._job_process.serve(connection, stack_pipe)

    def _reap(self) -> bool:
        """Reap the children that have exited. Returns whether any child is left."""
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if not pid:
                return True
            if pid in self._jobs:
                self._jobs.remove(pid)
                deadline = time.monotonic() + UNKILLABLE_AFTER
                self._dying[pid] = _Dying({pid}, os.waitstatus_to_exitcode(status), deadline)

    def _report_exits(self) -> None:
        for pid, dying in list(self._dying.items()):
            groups = dying.groups | self._groups_of_orphans(session=pid)
            dying.groups = set(filter(system.kill_group, groups))
            if not dying.groups or time.monotonic() > dying.deadline:
                del self._dying[pid]
                self._tell_worker(Exited(pid, dying.code))

    def _groups_of_orphans(self, session: int) -> set[int]:
        """Programs such as `timeout` leave the job's group, but stay in its session."""
        groups = set()
        own_pid = os.getpid()
        for pid in set(system.children_of_thread(own_pid, own_pid)).difference(self._jobs):
            with suppress(OSError):
                if os.getsid(pid) == session:
                    groups.add(os.getpgid(pid))
        return groups

    def _kill_everything(self) -> None:
        deadline = time.monotonic() + UNKILLABLE_AFTER
        for group in (*self._jobs, *self._dying):
            system.kill_group(group)
        while self._reap() and time.monotonic() < deadline:
            for pid in (*self._jobs, *system.descendants(os.getpid())):
                with suppress(OSError):
                    os.kill(pid, signal.SIGKILL)
            time.sleep(_POLL_INTERVAL)

    def _tell_worker(self, frame: FromTemplate, descriptors: Sequence[int] = ()) -> None:
        if descriptors:
            socket.send_fds(self._worker, [frames.encode(frame)], descriptors)
        else:
            self._worker.sendall(frames.encode(frame))


def _socket_pair() -> tuple[socket.socket, socket.socket]:
    first, second = socket.socketpair()
    # The app's default timeout must not apply to our sockets.
    if socket.getdefaulttimeout() is not None:
        first.setblocking(True)
        second.setblocking(True)
    return first, second


def _leave_terminal() -> None:
    """Keep the terminal's Ctrl+C and its input away from jobs."""
    os.setsid()
    nothing = os.open(os.devnull, os.O_RDONLY)
    os.dup2(nothing, 0)
    if nothing:
        os.close(nothing)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A job that is killed would take its buffered lines with it.
        sys.stdout.reconfigure(line_buffering=True)


def _fork(main: Callable[[], None]) -> int:
    return os.fork() or _run_and_exit(main)


def _run_and_exit(main: Callable[[], None]) -> NoReturn:
    code = 1
    try:
        main()
        code = 0
    except SystemExit as request:  # From a process that a job forked by hand.
        code = request.code if isinstance(request.code, int) else int(request.code is not None)
    except BaseException:
        traceback.print_exc()
    finally:
        # A normal exit would run the app's atexit hooks and finalizers, and those can close
        # connections that other processes still use.
        os._exit(code)
