"""The worker's view of one job process."""

import asyncio
import socket
from collections.abc import Callable

from milvaion_worker.errors import AbortReason
from milvaion_worker.execution import frames, stacks
from milvaion_worker.execution.exit_codes import describe_exit, explain_exit
from milvaion_worker.execution.frame_socket import FrameSocket
from milvaion_worker.execution.frames import Abort, FromJob, Load, LoadFailed, Ready, Run
from milvaion_worker.execution.process_source import UNKILLABLE_AFTER, ProcessHandle, ProcessSource
from milvaion_worker.jobs.running.invoker import RunRequest
from milvaion_worker.jobs.running.job_log import LogItem, LogSink
from milvaion_worker.jobs.running.stopping import Drain
from milvaion_worker.protocol.logs import LogEntry
from milvaion_worker.protocol.outcomes import Failed, HandlerOutcome, Interrupted

_POLL_INTERVAL = 0.005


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
        self.warmed_bytes: int | None = None
        self.warning = ""
        """Goes into the log of each job that this process runs."""
        self.jobs_run = 0
        self._loop = asyncio.get_running_loop()
        self.exited: asyncio.Future[None] = self._loop.create_future()
        self._source = source
        self._grace = grace
        self._on_startup_frame = on_startup_frame
        self._process = process
        self._stack = ""
        self._socket = FrameSocket(connection, frames.FROM_JOB, self._on_frame, self._on_socket_end)
        self._sink: LogSink | None = None
        self._ended: asyncio.Future[HandlerOutcome | None] = self._loop.create_future()
        self._job_name = ""
        self._started_at = 0.0
        self._got_last_job = False
        self._is_stopping = False
        self._is_draining = False
        self._killed_because: str | None = None

    @property
    def can_take_job(self) -> bool:
        # The socket closes as soon as the process dies, well before the source reports the exit.
        return self._socket.is_open and not (
            self._got_last_job or self._is_stopping or self._killed_because
        )

    def load(self, frame: Load) -> None:
        self._socket.send(frame)

    async def run(
        self,
        request: RunRequest,
        sink: LogSink,
        stop: asyncio.Future[AbortReason],
        *,
        is_last: bool,
    ) -> HandlerOutcome | None:
        """`None` if the process died before it had read the request, so that nothing ran."""
        self.jobs_run += 1
        self._got_last_job = is_last
        self._job_name, self._started_at = request.job_name, self._loop.time()
        self._sink, self._ended = sink, self._loop.create_future()
        if self.exited.done():
            return None
        try:
            if self.warning:
                sink(LogEntry("Warning", self.warning, "Worker"))
            self._socket.send(Run(request, is_last))
            await asyncio.wait((self._ended, stop), return_when=asyncio.FIRST_COMPLETED)
            if self._ended.done():
                return self._ended.result()
            return await self._stop(stop.result())
        except BaseException:
            self.kill("the worker gave the attempt up")
            raise
        finally:
            self._sink = None

    def announce_drain(self, drain: Drain) -> None:
        self._is_draining = True
        self._socket.send(drain)

    def retire(self) -> None:
        """Let the process close its dependencies and exit. Kill it if that outlasts the grace."""
        self._socket.close()
        if not self.exited.done():
            timer = self._loop.call_later(self._grace, self._kill_unless_ended)
            self.exited.add_done_callback(lambda _: timer.cancel())

    def kill(self, because: str) -> None:
        if not self.exited.done():
            self._killed_because = self._killed_because or because
            self._process.kill()

    def kill_with_orphans(self, because: str) -> None:
        """A job dies with its template, after which only its session leads to its subprocesses."""
        self.kill(because)
        self._process.kill_orphans()

    def on_exit(self, code: int | None) -> None:
        """`code` is `None` if the source has failed."""
        self._socket.drain()
        self._socket.close()
        if not self._ended.done() or self._is_stopping:
            self._read_stack()
        self._process.close()
        if not self._ended.done():
            self._ended.set_result(self._outcome_of_exit(code))
        self.exited.set_result(None)

    def describe_exit(self, code: int) -> str:
        if self._killed_because:
            return f"was killed, because {self._killed_because},"
        return describe_exit(code)

    async def _stop(self, reason: AbortReason) -> Interrupted:
        self._is_stopping = True
        # With data still unsent, the job has not even read its request.
        if not self._socket.is_behind:
            self._socket.send(Abort(reason))
            self._process.interrupt()
            await asyncio.wait((self._ended,), timeout=self._grace)
        if self._ended.done():
            self._ended.result()  # Re-raises an internal error, if there was one.
            self.retire()
        else:
            self.kill(f"it did not stop within {self._grace:g} s")
        is_gone = await self._wait_until_gone()
        if not self.exited.done():
            self._read_stack()

        detail = ""
        if self._killed_because:
            detail = f"The job was killed, because {self._killed_because}."
        if not is_gone:
            detail += " The kernel has not yet ended all of its processes."
        if self._killed_because or reason == "timeout":
            detail += self._stack or (
                f"\nWhere the job was is not known, since {self._process.why_no_stack}."
            )
        return Interrupted(detail.strip())

    async def _wait_until_gone(self) -> bool:
        """A stopped job is reported only once it and its subprocesses can do nothing more."""
        deadline = self._loop.time() + self._grace + UNKILLABLE_AFTER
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
        if isinstance(frame, Ready | LoadFailed):
            self._on_startup_frame(self, frame)
        elif self._sink is None or self._ended.done():
            return
        elif not isinstance(frame, LogItem):
            self._ended.set_result(frame)
        else:
            try:
                self._sink(frame)
            except Exception as error:
                # Re-raised from `run`, where the attempt handles it as an internal error.
                self._ended.set_exception(error)

    def _on_socket_end(self, garbled: bool) -> None:
        # A plain end of file says nothing yet: the source reports how the process ended.
        if garbled:
            self.kill("it wrote to the worker's socket")

    def _outcome_of_exit(self, code: int | None) -> Failed | Interrupted | None:
        if code is None:
            return Interrupted()
        # A running job leaves the frames of a drain unread, so those prove nothing.
        is_request_unread = self._socket.has_undelivered and not self._is_draining
        if code < 0 and is_request_unread and not self._killed_because:
            return None
        after = f"after {self._loop.time() - self._started_at:.1f} s"
        if self._killed_because:
            how = f"was killed {after}, because {self._killed_because}."
        elif code >= 0:
            how = f"{describe_exit(code)} {after}, without returning a result."
        else:
            how = f"{describe_exit(code)} {after}{explain_exit(code)}"
        return Failed(f"{self._job_name} {how}{self._stack}", crashed=True)

    def _read_stack(self) -> None:
        if stack := stacks.own_part(self._process.read_stack()):
            self._stack = f"\n{stack}"
