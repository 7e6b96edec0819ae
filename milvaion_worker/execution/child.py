"""The worker's view of one job process."""

import asyncio
import socket
from collections.abc import Callable
from typing import Protocol

from milvaion_worker.execution import frames
from milvaion_worker.execution.exit_codes import describe_exit, explain_exit
from milvaion_worker.execution.frame_socket import FrameSocket
from milvaion_worker.execution.frames import FromJob, FromRun, LoadFailed, Numbered, Ready, Stacks
from milvaion_worker.execution.process_source import UNKILLABLE_AFTER, ProcessHandle, ProcessSource
from milvaion_worker.execution.stack_probe import StackProbe
from milvaion_worker.jobs.running.job_log import LogSink
from milvaion_worker.jobs.running.stopping import Drain
from milvaion_worker.protocol.logs import LogEntry
from milvaion_worker.protocol.outcomes import Failed

_POLL_INTERVAL = 0.005


class ChildListener(Protocol):
    """Runs one job in the process, or many."""

    def on_frame(self, frame: FromRun | Numbered) -> None: ...

    def on_exit(self) -> None:
        """The last chance to call `stacks.read_stack`."""


class Child:
    def __init__(
        self,
        process: ProcessHandle,
        connection: socket.socket,
        source: ProcessSource,
        grace: float,
        on_startup_frame: Callable[["Child", Ready | LoadFailed], None],
    ) -> None:
        self.pid = process.pid
        self.grace = grace
        self.warmed_bytes: int | None = None
        self.warning = ""
        """Goes into the log of each job that this process runs."""
        self.jobs_run = 0
        self.has_last_job = False
        self.is_draining = False
        self.killed_because: str | None = None
        self.listener: ChildListener | None = None
        self.socket = FrameSocket(connection, frames.FROM_JOB, self._on_frame, self._on_socket_end)
        self._loop = asyncio.get_running_loop()
        self.exited: asyncio.Future[int | None] = self._loop.create_future()
        """The exit code, or `None` if the source has failed."""
        self._source = source
        self._on_startup_frame = on_startup_frame
        self._process = process
        self.stacks = StackProbe(process)

    @property
    def can_take_job(self) -> bool:
        # The socket closes as soon as the process dies, well before the source reports the exit.
        return self.socket.is_open and not (self.has_last_job or self.killed_because)

    def warn(self, sink: LogSink) -> None:
        if self.warning:
            sink(LogEntry("Warning", self.warning, "Worker"))

    def announce_drain(self, drain: Drain) -> None:
        self.is_draining = True
        self.socket.send(drain)

    def interrupt(self, abort: frames.Abort) -> None:
        """The process also writes its stack."""
        self.socket.send(abort)
        self._process.interrupt()

    def retire(self) -> None:
        """Let the process close its dependencies and exit. Kill it if that outlasts the grace."""
        self.socket.close()
        if not self.exited.done():
            timer = self._loop.call_later(self.grace, self._kill_unless_ended)
            self.exited.add_done_callback(lambda _: timer.cancel())

    def kill(self, because: str) -> None:
        if not self.exited.done():
            self.killed_because = self.killed_because or because
            self._process.kill()

    def kill_with_orphans(self, because: str) -> None:
        """A job dies with its template, after which only its session leads to its subprocesses."""
        self.kill(because)
        self._process.kill_orphans()

    def on_exit(self, code: int | None) -> None:
        self.socket.drain()
        self.socket.close()
        self.socket.drop_callbacks()
        self.exited.set_result(code)
        listener, self.listener = self.listener, None
        if listener:
            listener.on_exit()
        self.stacks.close()
        self._process.close()

    def describe_exit(self, code: int) -> str:
        if self.killed_because:
            return f"was killed, because {self.killed_because},"
        return describe_exit(code)

    def crash_of(self, job_name: str, code: int, after: float, stack: str) -> Failed:
        when = f"after {after:.1f} s"
        if self.killed_because:
            how = f"was killed {when}, because {self.killed_because}."
        elif code >= 0:
            how = f"{describe_exit(code)} {when}, without returning a result."
        else:
            how = f"{describe_exit(code)} {when}{explain_exit(code)}"
        return Failed(f"{job_name} {how}\n{stack}".rstrip(), crashed=True)

    def describe_stop(self, stack: str | None, *, is_gone: bool) -> str:
        """What it took to stop a job. `stack` is `None` if it is of no interest."""
        detail = ""
        if self.killed_because:
            detail = f"The job was killed, because {self.killed_because}."
        if not is_gone:
            detail += " The kernel has not yet ended all of its processes."
        if stack is not None:
            detail += "\n" + (
                stack or f"Where the job was is not known, since {self._process.why_no_stack}."
            )
        return detail.strip()

    async def wait_until_gone(self) -> bool:
        """A stopped job is reported only once it and its subprocesses can do nothing more."""
        deadline = self._loop.time() + self.grace + UNKILLABLE_AFTER
        while self._loop.time() < deadline:
            if self._source.is_silent and self._process.has_job_ended:
                # A silent source reaps nothing, so the processes would never disappear.
                self._process.kill_orphans()
                return True
            if not self.exited.done():
                await asyncio.wait((self.exited,), timeout=0.25)
            elif self._process.kill_subprocesses():
                await asyncio.sleep(_POLL_INTERVAL)
            else:
                return True
        return False

    def _kill_unless_ended(self) -> None:
        if self._process.has_job_ended:
            self._process.kill()
        else:
            self.kill("it did not exit")

    def _on_frame(self, frame: FromJob) -> None:
        if isinstance(frame, Ready):
            self.stacks.thread_id = frame.stack_thread
        if isinstance(frame, Ready | LoadFailed):
            self._on_startup_frame(self, frame)
        elif isinstance(frame, Stacks):
            self.stacks.on_answer(frame)
        elif self.listener:
            self.listener.on_frame(frame)

    def _on_socket_end(self, garbled: bool) -> None:
        # A plain end of file says nothing yet: the source reports how the process ended.
        if garbled:
            self.kill("it wrote to the worker's socket")
