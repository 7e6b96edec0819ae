"""Runs a coroutine that awaits only other such coroutines, and so needs no event loop."""

from collections.abc import Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


def complete(
    work: Coroutine[Any, Any, T], if_suspended: str = "A blocking operation was suspended."
) -> T:
    try:
        work.send(None)
    except StopIteration as done:
        result: T = done.value
        return result
    raise RuntimeError(if_suspended)
