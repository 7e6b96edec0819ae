"""What the worker, the template and a job say to each other: JSON, one frame per line.

The worker reads no pickle, because it must survive whatever a job writes.
"""

import socket
from typing import Generic, TypeVar

import msgspec
from msgspec import Struct, field

from milvaion_worker.errors import AbortReason
from milvaion_worker.execution.spawn.code_stamps import Stamp
from milvaion_worker.jobs.running.invoker import RunRequest
from milvaion_worker.jobs.running.job_log import LogItem
from milvaion_worker.jobs.running.stopping import Drain
from milvaion_worker.protocol.outcomes import HandlerOutcome

T = TypeVar("T")

READ_SIZE = 64 * 1024
LONGEST_FRAME_FROM_JOB = 2_000_000
SOLE_JOB = 0
"""The number of a job that is alone in its process. Jobs that share one count from 1."""


class Fork(Struct, frozen=True, tag=True):
    pass


class Ping(Struct, frozen=True, tag=True):
    """A liveness check, which the template echoes."""


class Forked(Struct, frozen=True, tag=True):
    """Comes with two descriptors: the job's socket, and the pipe for its stack."""

    pid: int


class ForkFailed(Struct, frozen=True, tag=True):
    cause: str


class Exited(Struct, frozen=True, tag=True):
    """The job and its process group are gone."""

    pid: int
    code: int
    """Negative for a signal."""


class Load(Struct, frozen=True, tag=True):
    """The first frame to a spawned process."""

    blueprint: bytes
    stamps: dict[bytes, Stamp]


class Ready(Struct, frozen=True, tag=True):
    """A new process has come through the app's at-fork hooks, or has imported the app."""

    stamps: dict[bytes, Stamp] = field(default_factory=dict)
    """Those that differ from the stamps in `Load`."""
    stack_thread: int | None = None
    """The system's id of the thread that answers with `Stacks`, if there is one."""


class LoadFailed(Struct, frozen=True, tag=True):
    problem: str
    stamps: dict[bytes, Stamp]


class Run(Struct, frozen=True, tag=True):
    request: RunRequest
    is_last: bool


class Abort(Struct, frozen=True, tag=True):
    """Sent ahead of the abort signal, which cannot carry a reason."""

    reason: AbortReason


class Start(Struct, frozen=True, tag=True):
    """Like `Run`, for a job that shares its process. Later frames name it by its number."""

    number: int
    request: RunRequest
    drain: Drain | None


class Tell(Struct, frozen=True, tag=True):
    number: int
    news: Abort | Drain


class Stopping(Struct, frozen=True, tag=True):
    """A shared event loop has taken a job's `Abort`, and so is not blocked."""

    stack: str


class Stacks(Struct, frozen=True, tag=True):
    """Where the jobs of a process are."""

    jobs_by_stack: dict[str, list[int]]
    """A thousand jobs in one process wait in only a few places."""
    of_others: str = "Not known, since the job's code is not running."


FromRun = LogItem | HandlerOutcome


class Numbered(Struct, frozen=True, tag=True):
    number: int
    item: FromRun | Stopping


ToTemplate = Fork | Ping
FromTemplate = Forked | ForkFailed | Exited | Ping
ToJob = Load | Run | Abort | Drain | Start | Tell
FromJob = Ready | LoadFailed | FromRun | Numbered | Stacks

TO_TEMPLATE: msgspec.json.Decoder[ToTemplate] = msgspec.json.Decoder(ToTemplate)
FROM_TEMPLATE: msgspec.json.Decoder[FromTemplate] = msgspec.json.Decoder(FromTemplate)
TO_JOB: msgspec.json.Decoder[ToJob] = msgspec.json.Decoder(ToJob)
FROM_JOB: msgspec.json.Decoder[FromJob] = msgspec.json.Decoder(FromJob)


def encode(frame: Struct) -> bytes:
    return msgspec.json.encode(frame) + b"\n"


class FrameReader(Generic[T]):
    def __init__(self, decoder: msgspec.json.Decoder[T]) -> None:
        self._decoder = decoder
        self.partial = bytearray()

    def feed(self, data: bytes) -> list[T]:
        whole, newline, rest = data.rpartition(b"\n")
        if not newline:
            self.partial += data
            return []
        lines, self.partial = self.partial + whole, bytearray(rest)
        return self._decoder.decode_lines(lines)


def hang_up(connection: socket.socket) -> None:
    """Close so that the peer sees it even if some forked process still holds this end."""
    try:
        connection.shutdown(socket.SHUT_RDWR)
    except OSError:
        return
    finally:
        connection.close()
