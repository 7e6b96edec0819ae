"""A value that belongs to a running job, for code that was given no context."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Generic, TypeVar

T = TypeVar("T")


class JobLocal(Generic[T]):
    def __init__(self, name: str) -> None:
        self.of_context: ContextVar[T | None] = ContextVar(name, default=None)
        self.of_process: list[T] = []
        """For a thread that a job has started, which does not inherit its context."""

    @contextmanager
    def set_to(self, value: T, *, whole_process: bool) -> Iterator[None]:
        token = self.of_context.set(value)
        if whole_process:
            self.of_process.append(value)
        try:
            yield
        finally:
            if whole_process:
                self.of_process.remove(value)
            self.of_context.reset(token)
