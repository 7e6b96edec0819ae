"""The worker's end of a socket to the template or to a job."""

import asyncio
import socket
from collections.abc import Callable
from typing import Generic, TypeVar

import msgspec

from milvaion_worker.execution import frames

T = TypeVar("T")

# Enough to empty a socket's buffer, yet bounded in case a stray process keeps writing.
_MOST_READS_TO_DRAIN = 64


class FrameSocket(Generic[T]):
    """Lighter than an asyncio stream, which matters once per job, and it can take descriptors."""

    def __init__(
        self,
        connection: socket.socket,
        decoder: msgspec.json.Decoder[T],
        on_frame: Callable[[T], None],
        on_end: Callable[[bool], None],
        *,
        takes_descriptors: bool = False,
    ) -> None:
        """`on_end` is told whether the peer sent something that is no frame."""
        self._descriptors: list[int] = []
        self._connection = connection
        self._reader = frames.FrameReader(decoder)
        self._on_frame = on_frame
        self._on_end = on_end
        self._takes_descriptors = takes_descriptors
        self._unsent = bytearray()
        self.is_open = True
        self.has_undelivered = False
        """The peer went away without having read all that was sent."""
        self._loop = asyncio.get_running_loop()
        connection.setblocking(False)
        self._loop.add_reader(connection.fileno(), self._read)

    @property
    def is_behind(self) -> bool:
        return bool(self._unsent)

    def send(self, frame: msgspec.Struct) -> None:
        if not self.is_open:
            self.has_undelivered = True
            return
        was_behind = self.is_behind
        self._unsent += frames.encode(frame)
        if not was_behind and not self._write():
            self._loop.add_writer(self._connection.fileno(), self._catch_up)

    def take_descriptors(self) -> list[int]:
        """The descriptors that came with the current frame."""
        taken, self._descriptors = self._descriptors, []
        return taken

    def drain(self) -> None:
        """Take in what the peer wrote before it exited."""
        for _ in range(_MOST_READS_TO_DRAIN):
            if not (self.is_open and self._read()):
                return

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            self._loop.remove_reader(self._connection.fileno())
            if self._unsent:
                self._loop.remove_writer(self._connection.fileno())
            frames.hang_up(self._connection)

    def drop_callbacks(self) -> None:
        """After `close`, so that the socket's owner is freed without the garbage collector."""
        self._on_frame, self._on_end = lambda _: None, lambda _: None

    def _write(self) -> bool:
        try:
            del self._unsent[: self._connection.send(self._unsent)]
        except BlockingIOError:
            pass
        except OSError:  # The peer is gone. The next read ends the socket.
            self.has_undelivered = True
            self._unsent.clear()
        return not self._unsent

    def _catch_up(self) -> None:
        if self._write():
            self._loop.remove_writer(self._connection.fileno())

    def _read(self) -> bool:
        try:
            data = self._receive()
            received = self._reader.feed(data)
        except BlockingIOError:
            return False
        except ConnectionResetError:  # Linux reports a reset when the peer closed with data unread.
            self.has_undelivered = True
            return self._end(garbled=False)
        except (OSError, ValueError, RecursionError, msgspec.DecodeError) as error:
            return self._end(garbled=not isinstance(error, OSError))
        if not data or len(self._reader.partial) > frames.LONGEST_FRAME_FROM_JOB:
            return self._end(garbled=bool(data))
        for frame in received:
            self._on_frame(frame)
        return True

    def _receive(self) -> bytes:
        if not self._takes_descriptors:
            return self._connection.recv(frames.READ_SIZE)
        # A read stops after the first frame that carries descriptors, so they belong to that frame.
        data, descriptors, _, _ = socket.recv_fds(self._connection, frames.READ_SIZE, 16)
        self._descriptors += descriptors
        return data

    def _end(self, *, garbled: bool) -> bool:
        self.close()
        self._on_end(garbled)
        return False
