"""Works around pamqp's limits on our connections, without patching pamqp for the app's."""

import asyncio
import struct

from pamqp import commands, constants, header

_PREFIX = struct.Struct(">BHI")
"""A frame's type, its channel and the size of its payload."""
_FLAGS = slice(12, 14)
"""In the payload of a content header: one bit for each property that follows, highest first."""


class _AnyQueueName:
    def validate(self) -> None:
        """Skip pamqp's ASCII check: queues are named after jobs, and RabbitMQ takes any UTF-8."""


class DeclareQueue(_AnyQueueName, commands.Queue.Declare):
    pass


class BindQueue(_AnyQueueName, commands.Queue.Bind):
    pass


class Consume(_AnyQueueName, commands.Basic.Consume):
    pass


class RepairingReader:
    """A frame stream that cuts a message's properties off at the first that pamqp cannot read.

    One odd property, such as a timestamp in .NET ticks, would end the connection before the message
    could be rejected, and then every later connection too.
    """

    def __init__(self, stream: asyncio.StreamReader) -> None:
        self._stream = stream
        self._unread = memoryview(b"")

    def at_eof(self) -> bool:
        return not self._unread and self._stream.at_eof()

    async def readexactly(self, count: int) -> bytes:
        """aiormq never reads across the end of a frame."""
        unread = self._unread or memoryview(await self._read_frame())
        self._unread = unread[count:]
        return bytes(unread[:count])

    async def _read_frame(self) -> bytes:
        prefix = await self._stream.readexactly(_PREFIX.size)
        frame_type, _channel, size = _PREFIX.unpack(prefix)
        rest = await self._stream.readexactly(size + len(constants.FRAME_END_CHAR))
        return prefix + (_repair(rest) if frame_type == constants.FRAME_HEADER else rest)


def _repair(payload: bytes) -> bytes:
    flags = int.from_bytes(payload[_FLAGS])
    while flags and not _is_readable(payload):
        flags &= flags - 1  # Clear the lowest flag, so that the last property is not read.
        payload = payload[: _FLAGS.start] + flags.to_bytes(2) + payload[_FLAGS.stop :]
    return payload


def _is_readable(payload: bytes) -> bool:
    try:
        header.ContentHeader().unmarshal(payload)
    except (ValueError, OverflowError, OSError, RecursionError, struct.error):
        return False
    return True
