"""What the pool of job processes needs from the operating system."""

import socket
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

UNKILLABLE_AFTER = 5.0
"""A process in uninterruptible I/O outlasts a kill, and must not hold up the report."""


class ProcessHandle(Protocol):
    """A job's process with all that it started."""

    pid: int
    why_no_stack: str
    """Why a job that was interrupted may not have said where it was."""

    @property
    def has_job_ended(self) -> bool:
        """True also before the source has reported the exit."""

    def interrupt(self) -> None:
        """Make the job read the `Abort` frame that was just sent to it."""

    def kill(self) -> None: ...

    def kill_subprocesses(self) -> bool:
        """Returns whether any subprocess was left to kill."""

    def kill_orphans(self) -> None:
        """Kill what the job left, in place of a source that is silent or dead."""

    def read_stack(self) -> str:
        """What the process has written about where it was."""

    def close(self) -> None: ...


@dataclass(frozen=True, eq=False)
class MemoryLimit:
    """One for each attempt, so that a late measurement never kills the next job."""

    pid: int
    limit_bytes: int
    warmed_bytes: int | None
    """What a spawned process held before its first job. A fork shares that with the template."""


class SourceListener(Protocol):
    def on_started(self, process: ProcessHandle, connection: socket.socket) -> None: ...

    def on_start_failed(self, cause: str) -> None: ...

    def on_exited(self, pid: int, code: int) -> None:
        """The process and its subprocesses are gone."""


class ProcessSource(Protocol):
    """Starts job processes, and sees to it that none outlives the worker."""

    @property
    def is_silent(self) -> bool:
        """While it is, no process starts and no exit is reported."""

    def why_stuck(self) -> str: ...

    def ask_for_process(self) -> None: ...

    def bytes_in_use(self, pid: int) -> int:
        """The memory of one process, as `find_excesses` counts it. Raises as psutil does."""

    def find_excesses(self, limits: Sequence[MemoryLimit]) -> dict[MemoryLimit, int]:
        """The bytes of each job that is above its limit. It is called off the event loop."""

    async def watch(self) -> str:
        """Return once the source has failed for good, with a sentence that says how."""

    def close(self) -> None: ...
