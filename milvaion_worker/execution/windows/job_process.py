"""A job's process on Windows, where no other process can send it a signal.

A thread reads the worker's frames, and raises SIGINT for an abort. It is the one signal that wakes
`time.sleep` there.
"""

import faulthandler
import os
import pickle
import queue
import signal
import socket
import sys
import threading
from contextlib import suppress

from milvaion_worker.execution import frames, stacks
from milvaion_worker.execution.frames import Abort, ToJob
from milvaion_worker.execution.job_process import JobProcess
from milvaion_worker.jobs.running.stopping import Drain
from milvaion_worker.jobs.running.this_process import OWN_THREAD


class WindowsJobProcess(JobProcess):
    def __init__(self) -> None:
        super().__init__()
        self._received: queue.SimpleQueue[ToJob | None] = queue.SimpleQueue()
        self._is_interrupt_next = False
        shared_socket, stack_path = pickle.load(sys.stdin.buffer)
        stack = os.open(stack_path, os.O_WRONLY | os.O_TEMPORARY | os.O_BINARY | os.O_NOINHERIT)
        self._connect(socket.fromshare(shared_socket), stack)
        self._connection.set_inheritable(False)
        threading.Thread(target=self._read_frames, name=OWN_THREAD, daemon=True).start()

    def receive(self, *, wait: bool = True) -> ToJob | None:
        try:
            frame = self._received.get(wait)
        except queue.Empty:
            return None
        if frame is None:
            self._received.put(None)  # Like a socket, go on saying that the worker has hung up.
        return frame

    def _handle_signals(self) -> None:
        signal.signal(signal.SIGINT, lambda *_: self._on_sigint())
        # Ctrl+Break reaches every process of the console, and is to drain the worker.
        signal.signal(signal.SIGBREAK, lambda *_: None)

    def _is_idle(self) -> bool:
        return self._received.empty()

    def _interrupt_after(self, delay: float) -> None:
        self._is_interrupt_next = True
        timer = threading.Timer(delay, signal.raise_signal, [signal.SIGINT])
        timer.daemon = True
        timer.start()

    def _signal_main_thread(self) -> None:
        signal.raise_signal(signal.SIGINT)

    def _exit_after(self, delay: float) -> None:
        # The one timer that needs no GIL. The stack that it writes is not wanted.
        faulthandler.dump_traceback_later(delay, file=os.open(os.devnull, os.O_WRONLY), exit=True)

    def _on_sigint(self) -> None:
        if self._is_interrupt_next:
            self._interrupt()
        else:
            self._on_abort_signal()

    def _read_frames(self) -> None:
        reader = frames.FrameReader(frames.TO_JOB)
        with suppress(OSError):
            while data := self._connection.recv(frames.READ_SIZE):
                for frame in reader.feed(data):
                    self._pass_on(frame)
        self._received.put(None)

    def _pass_on(self, frame: ToJob) -> None:
        if isinstance(frame, Drain):
            self._drain = frame
            return
        if isinstance(frame, Abort):
            # From this thread, since the main one may be in a wait that no signal ends.
            self._write_stack(stacks.of_thread(self._main_thread))
        self._received.put(frame)
        if isinstance(frame, Abort):
            signal.raise_signal(signal.SIGINT)
