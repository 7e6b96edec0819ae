"""A job's process where there are signals, and where the job may fork."""

import faulthandler
import os
import select
import signal
import socket
import sys
import threading
import time
from collections import deque
from contextlib import suppress

import msgspec

from milvaion_worker.execution import frames
from milvaion_worker.execution.frames import ToJob
from milvaion_worker.execution.job_process import JobProcess
from milvaion_worker.execution.posix import stack_thread
from milvaion_worker.execution.posix.process_title import ProcessTitle
from milvaion_worker.execution.posix.signals import ABORT_SIGNAL, ignore_stop_signals
from milvaion_worker.jobs.registration.app import App
from milvaion_worker.jobs.running.stopping import Drain

_IDLE_AFTER_MS = 8
_PEEK_INTERVAL = 0.005
_PEEK = socket.MSG_PEEK | socket.MSG_DONTWAIT


class PosixJobProcess(JobProcess):
    def __init__(self) -> None:
        super().__init__()
        self._reader = frames.FrameReader(frames.TO_JOB)
        self._received: deque[ToJob] = deque()
        self._peek_at = 0.0
        self._mask_of_thread: dict[int, set[int | signal.Signals]] = {}
        os.register_at_fork(
            before=self._hold_sigterm,
            after_in_parent=self._restore_signal_mask,
            after_in_child=self._release_own_child,
        )

    def prepare(self, app: App, *, prewarm_runs: int = 0) -> None:
        self._title = ProcessTitle(f"milvaion-worker {app.options.worker_id}: ")
        super().prepare(app, prewarm_runs=prewarm_runs)

    def set_title(self, text: str) -> None:
        self._title.set(text)

    def connect(self, connection: int, stack_pipe: int) -> None:
        self._connect(socket.socket(socket.AF_UNIX, socket.SOCK_STREAM, 0, connection), stack_pipe)

    def receive(self, *, wait: bool = True) -> ToJob | None:
        while not self._received:
            try:
                data = self._connection.recv(frames.READ_SIZE, 0 if wait else socket.MSG_DONTWAIT)
            except OSError:
                return None
            if not data:
                return None
            self._received += self._without_drains(self._reader.feed(data))
        return self._received.popleft()

    def _read_drain(self) -> Drain | None:
        """This only peeks, so that the signal handler still finds an `Abort` in the socket."""
        if (now := time.monotonic()) >= self._peek_at:
            self._peek_at = now + _PEEK_INTERVAL
            # If the signal handler reads between these lines, the frames may not fit together.
            with suppress(OSError, msgspec.DecodeError):
                data = self._connection.recv(frames.READ_SIZE, _PEEK)
                reader = frames.FrameReader(frames.TO_JOB)
                self._without_drains(reader.feed(bytes(self._reader.partial) + data))
        return self._drain

    def _without_drains(self, received: list[ToJob]) -> list[ToJob]:
        """Keeps the newest of them."""
        if drains := [frame for frame in received if isinstance(frame, Drain)]:
            self._drain = drains[-1]
        return [frame for frame in received if not isinstance(frame, Drain)]

    def _handle_signals(self) -> None:
        ignore_stop_signals()
        signal.signal(ABORT_SIGNAL, lambda *_: self._on_abort_signal())

    def _dump_stacks(self) -> None:
        super()._dump_stacks()
        faulthandler.register(ABORT_SIGNAL, self._stack_descriptor, all_threads=False, chain=True)

    def _start_stack_thread(self) -> int | None:
        if sys.platform != "linux":
            return None
        return stack_thread.start(self._send_stacks, self._stack_descriptor)

    def _is_idle(self) -> bool:
        readable = select.poll()
        readable.register(self._connection, select.POLLIN)
        return not readable.poll(_IDLE_AFTER_MS)

    def _interrupt_after(self, delay: float) -> None:
        signal.signal(signal.SIGALRM, lambda *_: self._interrupt())
        signal.setitimer(signal.ITIMER_REAL, delay)

    def _signal_main_thread(self) -> None:
        signal.pthread_kill(self._main_thread, ABORT_SIGNAL)

    def _exit_after(self, delay: float) -> None:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.setitimer(signal.ITIMER_REAL, delay)

    def _hold_sigterm(self) -> None:
        """Block SIGTERM across a job's own fork, or the child could ignore an early one."""
        if self._is_connected:
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
            self._mask_of_thread[threading.get_ident()] = mask

    def _restore_signal_mask(self) -> None:
        if (mask := self._mask_of_thread.pop(threading.get_ident(), None)) is not None:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def _release_own_child(self) -> None:
        """Restore default signals in a job's own fork: `multiprocessing` stops it with SIGTERM."""
        if not self._is_connected:
            return
        self._is_connected, self._stop = False, None
        if self._log:
            self._log.abandon_after_fork()
        if self._shared:
            self._shared.abandon_after_fork()
        self._connection.close()
        stack_thread.forget_after_fork()
        faulthandler.disable()
        faulthandler.unregister(ABORT_SIGNAL)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(ABORT_SIGNAL, signal.SIG_DFL)
        self._restore_signal_mask()
