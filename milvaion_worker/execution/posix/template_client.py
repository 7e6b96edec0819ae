"""The worker's client of the template: it requests forks, and checks that the template answers."""

import asyncio
import errno
import os
import socket

from milvaion_worker.execution import frames
from milvaion_worker.execution.exit_codes import describe_exit, explain_exit
from milvaion_worker.execution.frame_socket import FrameSocket
from milvaion_worker.execution.frames import Exited, Fork, Forked, ForkFailed, FromTemplate, Ping
from milvaion_worker.execution.posix.memory_gauge import MemoryGauge, anonymous_bytes
from milvaion_worker.execution.posix.process_tree import ProcessTree
from milvaion_worker.execution.posix.template import Template
from milvaion_worker.execution.process_source import SourceListener
from milvaion_worker.execution.resources import explain_refusal

SILENT_AFTER = 3.0
LONGEST_SILENCE = 30.0

_PING_INTERVAL = 1.0
_SUBJECT = "The process that forks jobs"
_WHY_SILENT = "it is stopped, or blocked in a hook that the app gave to os.register_at_fork"


class TemplateClient:
    def __init__(self, template: Template, listener: SourceListener) -> None:
        self.find_excesses = MemoryGauge(template.pid).find_excesses
        self._template = template
        self._listener = listener
        self._silence = 0.0
        self._has_hung_up = asyncio.Event()
        self._socket = FrameSocket(
            template.connection,
            frames.FROM_TEMPLATE,
            self._on_frame,
            lambda _garbled: self._has_hung_up.set(),
            takes_descriptors=True,
        )

    @property
    def is_silent(self) -> bool:
        return self._silence >= SILENT_AFTER

    def why_stuck(self) -> str:
        if not self.is_silent:
            return ""
        return f"the process that forks jobs does not answer, so {_WHY_SILENT}"

    def bytes_in_use(self, pid: int) -> int:
        return anonymous_bytes(pid)

    def ask_for_process(self) -> None:
        self._socket.send(Fork())

    async def watch(self) -> str:
        """Return once the template has died or was killed for its silence, and say which."""
        while self._silence < LONGEST_SILENCE:
            self._socket.send(Ping())
            # Count pings, not clock time, so that a frozen container does not look like a hang.
            self._silence += _PING_INTERVAL
            try:
                async with asyncio.timeout(_PING_INTERVAL):
                    await self._has_hung_up.wait()
            except TimeoutError:
                continue
            code = self._template.kill()
            return f"{_SUBJECT} has died: it {describe_exit(code)}{explain_exit(code)}"
        self.close()
        return f"{_SUBJECT} has not answered for {LONGEST_SILENCE:g} s, so {_WHY_SILENT}."

    def close(self) -> None:
        self._socket.close()
        # A silent template would not notice the hang-up, and so would not kill the jobs.
        if self.is_silent:
            self._template.kill()

    def _on_frame(self, frame: FromTemplate) -> None:
        self._silence = 0.0
        match frame:
            case Forked(pid):
                self._on_forked(pid, self._socket.take_descriptors())
            case ForkFailed(cause):
                self._listener.on_start_failed(cause)
            case Exited(pid, code):
                self._listener.on_exited(pid, code)

    def _on_forked(self, pid: int, descriptors: list[int]) -> None:
        if len(descriptors) == 2:
            connection, stack_pipe = descriptors
            self._listener.on_started(
                ProcessTree(pid, stack_pipe, self._template.pid),
                socket.socket(socket.AF_UNIX, socket.SOCK_STREAM, 0, connection),
            )
            return
        # The kernel drops descriptors that exceed our limit. Without its socket, the process exits.
        for descriptor in descriptors:
            os.close(descriptor)
        self._listener.on_start_failed(explain_refusal(OSError(errno.EMFILE, "")))
