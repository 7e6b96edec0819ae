"""The life of a job's process, from just after the fork to its exit."""

import faulthandler
import os
import select
import signal
import socket
import sys
import threading
from collections import deque
from contextlib import suppress

from milvaion_worker.execution import frames, stacks, system
from milvaion_worker.execution.frames import Abort, FromJob, Ready, Run, ToJob
from milvaion_worker.execution.prewarm import Prewarm
from milvaion_worker.jobs.registration.app import App
from milvaion_worker.jobs.running.invoker import Invoker
from milvaion_worker.jobs.running.job_log import JobLog
from milvaion_worker.jobs.running.stopping import StopRequest

ABORT_SIGNAL = signal.SIGUSR2

_TASK_CANCEL_TIMEOUT = 0.05
_PREWARM_RUNS_IN_TEMPLATE = 60
"""The interpreter specialises code only after it has run a number of times."""
_IDLE_AFTER_MS = 8


class JobProcess:
    """Built once in the template, so that each fork inherits it ready for use."""

    _connection: socket.socket
    _stack_pipe: int

    def __init__(self, app: App) -> None:
        self._invoker = Invoker(app, alone_in_process=True)
        self._prewarm = Prewarm(app)
        for _ in range(_PREWARM_RUNS_IN_TEMPLATE):
            self._prewarm.run()
        self._reader = frames.FrameReader(frames.TO_JOB)
        self._received: deque[ToJob] = deque()
        self._pid: int | None = None
        self._stop: StopRequest | None = None
        self._log: JobLog | None = None
        self._main_thread = threading.get_ident()
        self._main_thread_is_sending = False
        self._interrupt_is_due = False

        # A process manager that signals every process should drain the worker, not fail its jobs. A
        # no-op handler rather than SIG_IGN, which programs that the job starts would inherit.
        signal.signal(signal.SIGTERM, lambda *_: None)
        signal.signal(signal.SIGINT, lambda *_: None)
        signal.signal(ABORT_SIGNAL, lambda *_: self._on_abort_signal())
        self._mask_of_thread: dict[int, set[int | signal.Signals]] = {}
        os.register_at_fork(
            before=self._hold_sigterm,
            after_in_parent=self._restore_signal_mask,
            after_in_child=self._release_own_child,
        )

    def serve(self, connection: socket.socket, stack_pipe: int) -> None:
        self._pid, self._connection, self._stack_pipe = os.getpid(), connection, stack_pipe
        # faulthandler writes from C, so it works while the job holds the GIL.
        faulthandler.enable(stack_pipe, all_threads=False)
        faulthandler.register(ABORT_SIGNAL, stack_pipe, all_threads=False, chain=True)
        if numpy_random := sys.modules.get("numpy.random"):
            numpy_random.seed()  # Unlike `random`, NumPy does not reseed itself after a fork.
        self._send(Ready())

        first_request = select.poll()
        first_request.register(connection, select.POLLIN)
        if not first_request.poll(_IDLE_AFTER_MS):
            self._prewarm.run()
        while isinstance(frame := self._receive(), Run):
            self._run(frame)
            if frame.is_last:
                break
        self._invoker.close()
        system.flush_output()

    def _run(self, frame: Run) -> None:
        self._log, self._stop = JobLog(self._send), StopRequest(cooperative=False)
        self._read_abort()  # The abort signal may have come while the request was being read.
        try:
            outcome = self._invoker.run(frame.request, self._log, self._stop)
        finally:
            self._stop = None
            system.flush_output()
        if self._pid is None:  # The job forked, and its child has returned from the handler too.
            os._exit(0)
        self._send(outcome)

    def _receive(self, flags: int = 0) -> ToJob | None:
        while not self._received:
            try:
                data = self._connection.recv(frames.READ_SIZE, flags)
            except OSError:
                return None
            if not data:
                return None
            self._received += self._reader.feed(data)
        return self._received.popleft()

    def _send(self, frame: FromJob) -> None:
        """Needs no lock, since `JobLog` lets only one thread at a time call it."""
        # An abort raised in mid-frame would garble the stream, so it waits for the frame's end.
        in_main_thread = threading.get_ident() == self._main_thread
        self._main_thread_is_sending = in_main_thread
        try:
            with suppress(OSError):  # The worker is gone, and the template is about to kill us.
                self._connection.sendall(frames.encode(frame))
        finally:
            self._main_thread_is_sending = False
        if in_main_thread and self._interrupt_is_due:
            self._interrupt()

    def _read_abort(self) -> bool:
        if self._stop and isinstance(frame := self._receive(socket.MSG_DONTWAIT), Abort):
            if waits := stacks.of_waiting_tasks(self._stop) + stacks.of_other_threads():
                with suppress(OSError):
                    os.write(self._stack_pipe, waits.encode(errors="replace"))
            self._stop.make(frame.reason)
            return True
        return False

    def _on_abort_signal(self) -> None:
        if not (self._stop and self._read_abort()):
            return
        if self._stop.cancel_task:
            # Cancelling the task is cleaner, but a blocked event loop never gets to it.
            signal.signal(signal.SIGALRM, lambda *_: self._interrupt())
            signal.setitimer(signal.ITIMER_REAL, _TASK_CANCEL_TIMEOUT)
        else:
            self._interrupt()

    def _interrupt(self) -> None:
        self._interrupt_is_due = self._main_thread_is_sending
        if self._stop and not self._interrupt_is_due:
            self._stop.interrupt()

    def _hold_sigterm(self) -> None:
        """Block SIGTERM across a job's own fork, or the child could ignore an early one."""
        if self._pid is not None:
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
            self._mask_of_thread[threading.get_ident()] = mask

    def _restore_signal_mask(self) -> None:
        if (mask := self._mask_of_thread.pop(threading.get_ident(), None)) is not None:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def _release_own_child(self) -> None:
        """Restore default signals in a job's own fork: `multiprocessing` stops it with SIGTERM."""
        if self._pid is None:
            return
        self._pid = self._stop = None
        if self._log:
            self._log.abandon_after_fork()
        self._connection.close()
        faulthandler.disable()
        faulthandler.unregister(ABORT_SIGNAL)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(ABORT_SIGNAL, signal.SIG_DFL)
        self._restore_signal_mask()
