"""The life of a job's process, once it has the app: take jobs, and stop one when told to."""

import faulthandler
import os
import socket
import threading
from abc import ABC, abstractmethod
from contextlib import suppress
from typing import TYPE_CHECKING

from milvaion_worker.execution import frames, stacks
from milvaion_worker.execution.frames import (
    SOLE_JOB,
    Abort,
    FromJob,
    Ready,
    Run,
    Stacks,
    Start,
    ToJob,
)
from milvaion_worker.execution.output import flush_each_line, flush_output
from milvaion_worker.execution.prewarm import Prewarm
from milvaion_worker.execution.spawn.code_stamps import Stamp
from milvaion_worker.jobs.registration.app import App
from milvaion_worker.jobs.running.invoker import Invoker
from milvaion_worker.jobs.running.job_log import JobLog
from milvaion_worker.jobs.running.stopping import Drain, StopRequest
from milvaion_worker.jobs.running.this_process import this_process
from milvaion_worker.options import seconds

if TYPE_CHECKING:
    from milvaion_worker.execution.shared.loop import SharedLoop

_TASK_CANCEL_TIMEOUT = 0.05
_TIME_TO_PROPAGATE = 0.1
_EXIT_TIMEOUT_AFTER_STOP = 0.5
"""A stopped job is reported only once its process is gone. Any other has `kill_grace` to exit."""


class JobProcess(ABC):
    """A subclass reads the worker's frames, and calls `_on_abort_signal` in the main thread."""

    _connection: socket.socket
    _stack_descriptor: int
    _invoker: Invoker
    _prewarm: Prewarm
    _exit_timeout: float
    _can_be_inspected: bool

    def __init__(self) -> None:
        this_process.runs_only_jobs = True
        self.was_stopped = False
        self._is_connected = False
        self._is_exiting = False
        self._stop: StopRequest | None = None
        self._log: JobLog | None = None
        self._drain: Drain | None = None
        self._shared: SharedLoop | None = None
        self._main_thread = threading.get_ident()
        self._main_thread_is_sending = False
        self._interrupt_is_due = False
        self._handle_signals()

    def prepare(self, app: App, *, prewarm_runs: int = 0) -> None:
        self._can_be_inspected = app.options.health_port is not None
        # Again, since importing the app may have replaced the handlers.
        self._handle_signals()
        flush_each_line()
        half_the_grace = seconds(app.options.kill_grace) / 2
        self._exit_timeout = max(0.001, min(_EXIT_TIMEOUT_AFTER_STOP, half_the_grace))
        self._invoker = Invoker(app, alone_in_process=True)
        self._prewarm = Prewarm(app)
        for _ in range(prewarm_runs):
            self._prewarm.run()

    def serve(self, stamps: dict[bytes, Stamp] | None = None) -> None:
        self._dump_stacks()
        self.set_title("idle")
        stack_thread = self._start_stack_thread() if self._can_be_inspected else None
        self.send(Ready(stamps or {}, stack_thread))
        if self._is_idle():
            self._prewarm.run()
        while isinstance(frame := self.receive(), Run):
            self._run(frame)
            if frame.is_last:
                break
            self.set_title("idle")
        if isinstance(frame, Start):
            self._share(frame)
        self._invoker.close()
        self._is_exiting = True
        self._limit_exit()

    @abstractmethod
    def receive(self, *, wait: bool = True) -> ToJob | None:
        """`None` once the worker has hung up, or if nothing has come and `wait` is false.

        A `Drain` is not returned, but kept for `_read_drain`.
        """

    def send(self, frame: FromJob) -> None:
        """Needs no lock, since `JobLog` and `SharedLoop` let one thread at a time call it."""
        # An abort raised in mid-frame would garble the stream, so it waits for the frame's end.
        in_main_thread = threading.get_ident() == self._main_thread
        self._main_thread_is_sending = in_main_thread
        try:
            with suppress(OSError):  # The worker is gone, and this process is about to be killed.
                self._connection.sendall(frames.encode(frame))
        finally:
            self._main_thread_is_sending = False
        if in_main_thread and self._interrupt_is_due:
            self._interrupt()

    def set_title(self, text: str) -> None:
        """Say in `ps` what this process does, where the system allows it."""
        return

    def _start_stack_thread(self) -> int | None:
        """Start a thread that calls `_send_stacks` when asked, where the system allows it."""
        return None

    def _send_stacks(self) -> None:
        if self._shared:
            self._shared.send_stacks()
        elif (stop := self._stop) and (log := self._log):
            main = self._main_thread
            stack = stacks.own_part(stacks.of_job(stop, main) + stacks.of_other_threads(main))
            with log.lock:
                if log.is_open:  # After that, the main thread sends without the lock.
                    self.send(Stacks({stack: [SOLE_JOB]}))

    def _interrupt_from_thread(self) -> None:
        """The delay lets the thread's own exception arrive first, if the handler waits for it."""
        timer = threading.Timer(_TIME_TO_PROPAGATE, self._signal_main_thread)
        timer.daemon = True
        timer.start()

    def _read_drain(self) -> Drain | None:
        return self._drain

    @abstractmethod
    def _handle_signals(self) -> None: ...

    @abstractmethod
    def _is_idle(self) -> bool:
        """Whether no job has been waiting for this new process."""

    @abstractmethod
    def _interrupt_after(self, delay: float) -> None:
        """Have the main thread call `_interrupt`."""

    @abstractmethod
    def _signal_main_thread(self) -> None:
        """Have the main thread call `_on_abort_signal`. Any thread may call this."""

    @abstractmethod
    def _exit_after(self, delay: float) -> None:
        """End the process then, even if an exit hook is stuck in C."""

    def _connect(self, connection: socket.socket, stack_descriptor: int) -> None:
        connection.setblocking(True)  # The app may have set a default timeout.
        self._connection, self._stack_descriptor = connection, stack_descriptor
        self._is_connected = True

    def _dump_stacks(self) -> None:
        # faulthandler writes from C, so it works while the job holds the GIL.
        faulthandler.enable(self._stack_descriptor, all_threads=False)

    def _run(self, frame: Run) -> None:
        self.set_title(f"{frame.request.job_name} {frame.request.occurrence_id}")
        self._log, self._stop = JobLog(self.send), StopRequest(cooperative=False)
        self._stop.read_drain = self._read_drain
        self._stop.is_in_handler = lambda: threading.get_ident() == self._main_thread
        self._stop.interrupt_soon = self._interrupt_from_thread
        if self.was_stopped:  # The signal came while the request was being read.
            self._read_abort()
        try:
            outcome = self._invoker.run(frame.request, self._log, self._stop)
        finally:
            self._stop = None
            flush_output()
        if not self._is_connected:  # The job forked, and its child has returned from the handler.
            os._exit(0)
        self.send(outcome)

    def _share(self, first: Start) -> None:
        from milvaion_worker.execution.shared.loop import SharedLoop

        self.set_title(f"{first.request.job_name} (shared)")
        self._shared = SharedLoop(self._invoker, self.receive, self.send)
        self._shared.serve(first)

    def _read_abort(self) -> bool:
        if self._stop and isinstance(frame := self.receive(wait=False), Abort):
            self._write_stack(stacks.of_waiting_tasks(self._stop) + stacks.of_other_threads())
            self._stop.make(frame.reason)
            return True
        return False

    def _write_stack(self, stack: str) -> None:
        with suppress(OSError):
            os.write(self._stack_descriptor, stack.encode(errors="replace"))

    def _limit_exit(self) -> None:
        if self.was_stopped and self._is_exiting:
            self._exit_after(self._exit_timeout)

    def _on_abort_signal(self) -> None:
        if self._shared:  # An exception could land in any job's code, so the signal only asks.
            self._write_stack(self._shared.mark_of_running_job())
            return
        self.was_stopped = True
        self._limit_exit()  # The stop may have crossed with the job's own end.
        if not (self._stop and (self._read_abort() or self._stop.reason)):
            return
        if self._stop.cancel_task:
            # Cancelling the task is cleaner, but a blocked event loop never gets to it.
            self._interrupt_after(_TASK_CANCEL_TIMEOUT)
        else:
            self._interrupt()

    def _interrupt(self) -> None:
        self._interrupt_is_due = self._main_thread_is_sending
        if self._stop and not self._interrupt_is_due:
            self._stop.interrupt()
