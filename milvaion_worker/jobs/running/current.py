"""The job and the local scheduler around the calling code, if that was given no context."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

from milvaion_worker.jobs.running.context import JobContext

if TYPE_CHECKING:
    from milvaion_worker.client.job_clients import JobClients

_of_context: ContextVar[JobContext | None] = ContextVar("milvaion_job", default=None)
_of_process: list[JobContext] = []
_local_clients: list["JobClients"] = []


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


def local_clients() -> "JobClients | None":
    """Those of a local scheduler that runs in this process, for its listeners and job threads."""
    return next(reversed(_local_clients), None)


@contextmanager
def as_local_clients(clients: "JobClients") -> Iterator[None]:
    _local_clients.append(clients)
    try:
        yield
    finally:
        _local_clients.remove(clients)
