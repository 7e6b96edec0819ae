"""The template's main loop: it forks a process whenever the worker asks, and reports each exit."""

import _signal  # type: ignore[import-not-found]
import os
import select
import signal
import socket
from collections.abc import Callable, Sequence
from typing import NoReturn

from milvaion_worker.execution import frames
from milvaion_worker.execution.exit_codes import exit_code_for
from milvaion_worker.execution.frames import Fork, Forked, ForkFailed, FromTemplate, Ping
from milvaion_worker.execution.posix import system
from milvaion_worker.execution.posix.reaper import POLL_INTERVAL, Reaper
from milvaion_worker.execution.resources import explain_refusal

JobMain = Callable[[int, int], None]
"""Runs in each new process, with the descriptors of its socket and of its stack pipe."""


class TemplateServer:
    def __init__(
        self,
        worker: socket.socket,
        worker_pid: int,
        job_main: JobMain,
        before_fork: Callable[[], None] = lambda: None,
    ) -> None:
        self._before_fork = before_fork
        self._worker = worker
        self._worker_pid = worker_pid
        self._job_main = job_main
        self._reader = frames.FrameReader(frames.TO_TEMPLATE)
        self._reaper = Reaper()
        self._wakeups, self._waker = os.pipe()
        os.set_blocking(self._waker, False)
        signal.set_wakeup_fd(self._waker, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        # The worker's death only wakes us: a fatal signal would orphan the jobs' subprocesses.
        system.signal_on_parent_death(signal.SIGCHLD)

    def serve(self) -> None:
        # Unlike epoll, poll() has no descriptor for jobs to inherit.
        readable = select.poll()
        readable.register(self._worker, select.POLLIN)
        readable.register(self._wakeups, select.POLLIN)
        try:
            while os.getppid() == self._worker_pid:
                timeout_ms = 1000 * POLL_INTERVAL if self._reaper.must_poll else None
                for fd, _ in readable.poll(timeout_ms):
                    if fd == self._wakeups:
                        os.read(self._wakeups, frames.READ_SIZE)
                    else:
                        self._handle_worker_frames()
                for exited in self._reaper.collect_exits():
                    self._tell_worker(exited)
        except ConnectionError:
            return
        finally:
            self._reaper.kill_everything()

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
        self._before_fork()
        descriptors: list[int] = []
        try:
            descriptors += (end.detach() for end in socket_pair())
            descriptors += os.pipe()
            template_pid = os.getpid()
            pid = fork(lambda: self._become_job(template_pid, *descriptors))
            self._reaper.add(pid)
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
        # The `signal` module's wrapper raises and catches an error, and so copies 50 pages.
        _signal.signal(_signal.SIGCHLD, _signal.SIG_DFL)
        for fd in (self._worker.detach(), self._wakeups, self._waker, workers_end, stack_reader):
            os.close(fd)
        os.set_blocking(stack_pipe, False)
        self._job_main(own_end, stack_pipe)

    def _tell_worker(self, frame: FromTemplate, descriptors: Sequence[int] = ()) -> None:
        if descriptors:
            socket.send_fds(self._worker, [frames.encode(frame)], descriptors)
        else:
            self._worker.sendall(frames.encode(frame))


def socket_pair() -> tuple[socket.socket, socket.socket]:
    first, second = socket.socketpair()
    # The app's default timeout must not apply to our sockets.
    if socket.getdefaulttimeout() is not None:
        first.setblocking(True)
        second.setblocking(True)
    return first, second


def fork(main: Callable[[], None]) -> int:
    return os.fork() or _run_and_exit(main)


def _run_and_exit(main: Callable[[], None]) -> NoReturn:
    code = 1
    try:
        main()
        code = 0
    except BaseException as error:  # Also a `SystemExit` from a process that a job forked by hand.
        code = exit_code_for(error)
    finally:
        # A normal exit would run the app's atexit hooks and finalizers, and those can close
        # connections that other processes still use.
        os._exit(code)
