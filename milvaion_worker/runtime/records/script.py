"""The one Lua script that applies calls to records of every kind."""

from collections.abc import Sequence
from importlib import resources
from typing import Any

from msgspec.json import encode

from milvaion_worker.runtime.records.client import Call, Reply
from milvaion_worker.runtime.records.kinds import KINDS

_FILES = resources.files("milvaion_worker.runtime")

SOURCES = {name: _FILES.joinpath(kind.script).read_text() for name, kind in KINDS.items()}
SCRIPT = (
    _FILES.joinpath("records/batch.lua")
    .read_text()
    .replace(
        "\n-- KINDS\n",
        "".join(f"\nkinds.{name} = (function()\n{lua}end)()\n" for name, lua in SOURCES.items()),
    )
)


def write_calls(calls: Sequence[Call]) -> list[bytes]:
    return [encode((call.kind, *call.arguments)) for call in calls]


def read_reply(reply: list[Any] | bytes) -> Reply | str:
    """A text is Redis's reason for refusing the call."""
    if isinstance(reply, bytes):
        return reply.decode(errors="replace")
    return [part.decode() if isinstance(part, bytes) else part for part in reply]


def read_announcement(message: bytes) -> tuple[str, str]:
    """The instance that changed a record, and the record's name."""
    caller, _, name = message.decode(errors="replace").partition(" ")
    return caller, name
