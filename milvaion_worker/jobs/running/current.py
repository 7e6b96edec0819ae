"""The job and the local scheduler around the calling code, if that was given no context."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING

from milvaion_worker.jobs.running.context import JobContext
from milvaion_worker.jobs.running.job_local import JobLocal

if TYPE_CHECKING:
    from milvaion_worker.client.job_clients import JobClients

_jobs: JobLocal[JobContext] = JobLocal("milvaion_job")
_local_clients: list["JobClients"] = []


def current_job() -> JobContext | None:
    return _jobs.of_context.get() or next(reversed(_jobs.of_process), None)


def running(ctx: JobContext, *, whole_process: bool) -> AbstractContextManager[None]:
    """With `whole_process`, the threads that the job starts belong to it as well."""
    return _jobs.set_to(ctx, whole_process=whole_process)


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
