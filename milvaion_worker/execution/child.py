"""The worker's view of one job process."""

import asyncio
import os
import signal
import socket
from collections.abc import Callable
from contextlib import suppress

from milvaion_worker.errors import AbortReason
from milvaion_worker.execution import frames
from milvaion_worker.execution.frames import Abort, FromJob, Run, Signal
from milvaion_worker.execution.link import Link
from milvaion_worker.execution.template import UNKILLABLE_AFTER
from milvaion_worker.jobs.invoker import Order
from milvaion_worker.jobs.job_log import Dropped, LogSink
from milvaion_worker.protocol import limits
from milvaion_worker.protocol.logs import LogEntry
from milvaion_worker.protocol.outcomes import Failed, HandlerOutcome, Interrupted
from milvaion_worker.protocol.text import shorten


class Child:
    def __init__(
        self, pid: int, connection: int, stack_pipe: int, tell_template: Callable[[Signal], None]
    ) -> None:
        self.pid = pid
        self.jobs_run = 0
        self._loop = asyncio.get_running_loop()
        self.exited: asyncio.Future[None] = self._loop.create_future()
        self._tell_template = tell_template
        self._stack_pipe = stack_pipe
        self._stack = ""
        self._link = Link(
            socket.socket(socket.AF_UNIX, socket.SOCK_STREAM, 0, connection),
            frames.FROM_JOB,
            self._on_frame,
            self._on_link_end,
        )
        self._sink: LogSink | None = None
        self._ended: asyncio.Future[HandlerOutcome] = self._loop.create_future()
        self._job_name = ""
        self._started_at = 0.0
        self._is_stopping = False
        self._killed_because: str | None = None

    @property
    def can_take_job(self) -> bool:
        # A death closes the link at once, while the template's report of it takes longer.
        return self._link.is_open and not (self._is_stopping or self._killed_because)

    async def run(
        self,
        order: Order,
        sink: LogSink,
        stop: asyncio.Future[AbortReason],
        *,
        is_last: bool,
        grace: float,
    ) -> HandlerOutcome:
        self.jobs_run += 1
        self._job_name, self._started_at = order.job_name, self._loop.time()
        self._sink, self._ended = sink, self._loop.create_future()
        if self.exited.done():
            return Failed(f"The process for {order.job_name} died before the job began.")
        self._link.send(Run(order, is_last))
        try:
            await asyncio.wait((self._ended, stop), return_when=asyncio.FIRST_COMPLETED)
            if self._ended.done():
                return self._ended.result()
            return await self._stop(stop.result(), grace)
        finally:
            self._sink = None

    def retire(self, grace: float) -> None:
        """Let it close its dependencies and exit, but not take for ever."""
        self._link.close()
        if not self.exited.done():
            timer = self._loop.call_later(grace, self.kill, "it did not exit")
            self.exited.add_done_callback(lambda _: timer.cancel())

    def kill(self, because: str) -> None:
        if not self.exited.done():
            self._killed_because = self._killed_because or because
            self._tell_template(Signal(self.pid, kill=True))

    def on_exit(self, code: int | None) -> None:
        """`None` means that the template died, which is no fault of the job's."""
        self._link.drain()
        self._link.close()
        if not self._ended.done() or self._killed_because:
            self._stack = self._read_stack()
        os.close(self._stack_pipe)
        if not self._ended.done():
            death = Interrupted() if code is None else Failed(self._describe_death(code))
            self._ended.set_result(death)
        self.exited.set_result(None)

    async def _stop(self, reason: AbortReason, grace: float) -> Interrupted:
        self._is_stopping = True
        if not self._link.is_behind:  # Else it has not even read its order.
            self._link.send(Abort(reason))
            self._tell_template(Signal(self.pid, kill=False))
            await asyncio.wait((self._ended,), timeout=grace)
        if self._ended.done():
            self.retire(grace)
        else:
            self.kill(f"it did not stop within {grace:g} s")
        await asyncio.wait((self.exited,), timeout=grace + UNKILLABLE_AFTER)
        if not self._killed_because:
            return Interrupted()
        return Interrupted(f"The job was killed, because {self._killed_because}.{self._stack}")

    def _on_frame(self, frame: FromJob) -> None:
        if self._sink is None or self._ended.done():
            return
        if isinstance(frame, LogEntry | Dropped):
            self._sink(frame)
        else:
            self._ended.set_result(frame)

    def _on_link_end(self, garbled: bool) -> None:
        # A plain end of file says nothing yet: the template reports how the process ended.
        if garbled:
            self.kill("it wrote to the worker's socket")

    def _describe_death(self, code: int) -> str:
        after = f"after {self._loop.time() - self._started_at:.1f} s"
        if self._killed_because:
            how = f"was killed {after}, because {self._killed_because}."
        elif code >= 0:
            how = f"exited with code {code} {after}, without returning a result."
        elif code == -signal.SIGKILL:
            how = (
                f"was killed by SIGKILL {after}. The worker did not send it; "
                "the usual cause is running out of memory."
            )
        else:
            how = f"was killed by {_signal_name(-code)} {after}."
        return f"{self._job_name} {how}{self._stack}"

    def _read_stack(self) -> str:
        os.set_blocking(self._stack_pipe, False)
        with suppress(BlockingIOError):
            dump = os.read(self._stack_pipe, frames.READ_SIZE).decode(errors="replace")
            # From the invoker outwards, the frames are the SDK's.
            own = dump.partition(f'  File "{_INVOKER_FILE}"')[0].strip()
            return own and "\n" + shorten(own, limits.ERROR_CHARACTERS)
        return ""


_INVOKER_FILE = os.path.join(os.path.dirname(os.path.dirname(__file__)), "jobs", "invoker.py")


def _signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"
