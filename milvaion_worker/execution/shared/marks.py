"""Tells from a dump of a shared process's stack which of its jobs was running.

A process that has crashed, or is stuck in C, can only name the functions on its stack. So each job
runs inside a function that is named after it.
"""

import re
from collections.abc import Awaitable, Coroutine
from types import FunctionType
from typing import Any

_MARK = re.compile(r"<milvaion job (\d+)>")


def mark_of(number: int) -> str:
    return f"<milvaion job {number}>"


def marked(number: int, work: Awaitable[None]) -> Coroutine[Any, Any, None]:
    function = FunctionType(_await.__code__.replace(co_name=mark_of(number)), globals())
    coroutine: Coroutine[Any, Any, None] = function(work)
    return coroutine


def number_in(dump: str) -> int | None:
    """Of several dumps, the last counts."""
    numbers = _MARK.findall(dump)
    return int(numbers[-1]) if numbers else None


def without_marks(dump: str) -> str:
    return "".join(line for line in dump.splitlines(keepends=True) if not _MARK.search(line))


async def _await(work: Awaitable[None]) -> None:
    await work
