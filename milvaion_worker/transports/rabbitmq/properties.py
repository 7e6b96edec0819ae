"""AMQP properties, written as a .NET reader needs them."""

import struct
from contextlib import suppress
from typing import Any

from pamqp import commands, encode

from milvaion_worker.protocol.limits import INT32_MAX

TRANSIENT = 1
PERSISTENT = 2


class Properties(commands.Basic.Properties):
    def encode_property(self, name: str, value: Any) -> bytes:
        if name != "headers":
            return super().encode_property(name, value)
        table = b""
        for header, item in value.items():
            # Skip a foreign header that cannot be re-encoded, rather than lose the job.
            with suppress(TypeError, ValueError, OverflowError, struct.error):
                table += encode.short_string(header) + _encode_header(item)
        return encode.long_uint(len(table)) + table


def _encode_header(value: Any) -> bytes:
    if type(value) is int and abs(value) <= INT32_MAX:
        # pamqp would pick the narrowest integer type, which a .NET worker reads as 0.
        return b"I" + encode.long_int(value)
    if isinstance(value, bytes):  # How pamqp hands over a string that is not UTF-8.
        return b"S" + encode.long_uint(len(value)) + value
    return encode.encode_table_value(value)
