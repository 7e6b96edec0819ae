"""Works around the limits of pamqp and aiormq on our connections, and leaves the app's alone."""

import asyncio
import struct
from collections.abc import AsyncIterator
from typing import Any

from aiormq.connection import ReceivedFrame
from aiormq.exceptions import AMQPConnectionError, InvalidFrameError
from pamqp import commands, constants, frame
from pamqp.exceptions import PAMQPException

_PREFIX = struct.Struct(">BHI")
"""A frame's type, its channel and the size of its payload."""
_FLAGS = slice(19, 21)
"""In a content header's frame: one bit for each property that follows, highest first."""
_UNREADABLE = (PAMQPException, ValueError, OverflowError, OSError, RecursionError, struct.error)
_READ_SIZE = 64 * 1024


class _AnyQueueName:
    def validate(self) -> None:
        """Skip pamqp's ASCII check: queues are named after jobs, and RabbitMQ takes any UTF-8."""


class DeclareQueue(_AnyQueueName, commands.Queue.Declare):
    pass


class BindQueue(_AnyQueueName, commands.Queue.Bind):
    pass


class Consume(_AnyQueueName, commands.Basic.Consume):
    pass


async def read_frames(stream: asyncio.StreamReader) -> AsyncIterator[ReceivedFrame]:
    """In place of aiormq's reader, which makes three reads for each frame and cannot repair one."""
    buffer = bytearray()
    while True:
        try:
            data = await stream.read(_READ_SIZE)
        except OSError as error:
            raise AMQPConnectionError(f"Server communication error: {error!r}") from error
        if not data:
            raise AMQPConnectionError("Server connection unexpectedly closed")
        buffer += data
        while len(buffer) >= _PREFIX.size:
            end = _PREFIX.size + _PREFIX.unpack_from(buffer)[2] + len(constants.FRAME_END_CHAR)
            if len(buffer) < end:
                break
            raw = bytes(buffer[:end])
            del buffer[:end]
            yield _unmarshal(raw)


class GatheringWriter:
    """Sends the frames of one turn of the loop together. aiormq makes a system call of each."""

    def __init__(self, stream: asyncio.StreamWriter) -> None:
        self._stream = stream
        self._frames: list[bytes] = []

    def write(self, data: bytes) -> None:
        if not self._frames:
            asyncio.get_running_loop().call_soon(self._flush)
        self._frames.append(data)

    def __getattr__(self, name: str) -> Any:
        """Whatever else aiormq does with the stream, such as closing it, follows the frames."""
        self._flush()
        return getattr(self._stream, name)

    def _flush(self) -> None:
        if self._frames:
            frames, self._frames = self._frames, []
            self._stream.write(b"".join(frames))


def _unmarshal(raw: bytes) -> ReceivedFrame:
    """Cuts a message's properties off at the first that pamqp cannot read.

    One odd property, such as a timestamp in .NET ticks, would end the connection before the message
    could be rejected, and then every later connection too.
    """
    while True:
        try:
            return frame.unmarshal(raw)
        except _UNREADABLE as error:
            flags = int.from_bytes(raw[_FLAGS])
            if raw[0] != constants.FRAME_HEADER or not flags:
                raise InvalidFrameError(type(error).__name__) from error
            flags &= flags - 1  # Clear the lowest flag, so that the last property is not read.
            raw = raw[: _FLAGS.start] + flags.to_bytes(2) + raw[_FLAGS.stop :]
