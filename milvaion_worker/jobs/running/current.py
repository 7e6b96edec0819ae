"""The job in which the calling code runs, for code that was given no context."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from milvaion_worker.jobs.running.context import JobContext

_of_context: ContextVar[JobContext | None] = ContextVar("milvaion_job", default=None)
_of_process: list[JobContext] = []


def current_job() -> JobContext | None:
    return _of_context.get() or next(reversed(_of_process), None)


@contextmanager
def running(ctx: JobContext, *, whole_process: bool) -> Iterator[None]:
    """With `whole_process`, the threads that the job starts belong to it as well."""
    token = _of_context.set(ctx)
    if whole_process:
        _of_process.append(ctx)
    try:
        yield
    finally:
        if whole_process:
            _of_process.remove(ctx)
        _of_context.reset(token)
