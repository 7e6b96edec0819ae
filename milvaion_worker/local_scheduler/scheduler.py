"""The embedded scheduler as tests use it."""

import os
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, NoReturn, Self

from milvaion_worker.client.asynchronous import AsyncClient
from milvaion_worker.client.blocking import Client
from milvaion_worker.jobs.registration.signature import Overrides
from milvaion_worker.jobs.running.context import JobContext
from milvaion_worker.jobs.running.this_process import this_process
from milvaion_worker.local_scheduler.embedded import EmbeddedScheduler
from milvaion_worker.local_scheduler.embedded_worker import OFFLINE, EmbeddedWorker
from milvaion_worker.local_scheduler.link import Link
from milvaion_worker.local_scheduler.rpc import LocalRpc
from milvaion_worker.options import Duration, seconds
from milvaion_worker.worker import Worker, warmed_app

_in_job = ContextVar("milvaion_in_local_job", default=False)


class LocalScheduler(Client):
    """A `Client` that runs a whole worker, with its schedules and no broker. It keeps nothing.

    `overrides` maps a dependency's factory to its replacement. With `isolated=False`, jobs run
    in threads of this process. `skip_waits` runs retries and delayed jobs at once.
    """

    def __init__(
        self,
        worker: Worker,
        overrides: Overrides | None = None,
        isolated: bool = True,
        *,
        skip_waits: bool = False,
    ) -> None:
        from milvaion_worker.local_scheduler.backend import LocalBackend  # It loads httpx.

        worker_id = worker.options.worker_id
        self._backend = LocalBackend(self._started, worker_id, blocks=True)
        self.async_client = AsyncClient._with_backend(
            LocalBackend(self._started, worker_id, blocks=False)
        )
        """The same scheduler as an `AsyncClient`. Closing that stops nothing."""
        self._backend.own_jobs = self.async_client._backend.own_jobs = worker._definitions.values()
        self._worker = worker
        self._overrides = overrides
        self._is_isolated = isolated
        self._skip_waits = skip_waits
        self._link: Link | None = None
        self._starting = threading.RLock()
        self._pid = os.getpid()
        self._exits = ExitStack()
        self._is_closed = False
        self._open_blocks = 0

    @classmethod
    def from_env(cls, **overrides: Any) -> NoReturn:
        raise TypeError("A LocalScheduler reaches no server. Call LocalScheduler(worker).")

    def __enter__(self) -> Self:
        if self._is_closed:
            raise RuntimeError("The scheduler has stopped. Create a new LocalScheduler.")
        self._started()
        if self._may_stop():
            self._open_blocks += 1
        return self

    def __exit__(self, *_error: object) -> None:
        """Only the outermost block stops the scheduler: tested code may use `with client:` too."""
        if self._may_stop():
            self._open_blocks -= 1
            if not self._open_blocks:
                self.close()

    def drain(self, timeout: Duration | None = None) -> None:
        """Return once no run is queued, running or waiting, follow-up jobs included.

        At the deadline it raises `TimeoutError`, which names what is left.
        """
        link = self._started()
        if not self._may_stop():
            raise RuntimeError("A job cannot drain its scheduler, since it would wait for itself.")
        limit = None if timeout is None else min(seconds(timeout), threading.TIMEOUT_MAX)
        if left := link.call(EmbeddedScheduler.wait_until_idle, limit):
            counts = Counter(f"{run.job_name} {run.status.name}" for run in left)
            what = ", ".join(f"{count} {kind}" for kind, count in counts.items())
            link.call(EmbeddedScheduler.raise_if_closed, f"The scheduler has stopped with {what}.")
            raise TimeoutError(f"The scheduler still has {what}.")

    def close(self) -> None:
        """Stop the worker, and interrupt the jobs that are running. In a job, it does nothing."""
        if self._may_stop() and self._link:
            self._is_closed = True
            self._exits.close()

    def _may_stop(self) -> bool:
        return os.getpid() == self._pid and not _in_job.get() and not this_process.local_rpc

    def _started(self) -> Link:
        if os.getpid() != self._pid and self._link:
            return self._link
        if this_process.local_rpc:  # A spawned job, whose import has made a copy of the scheduler.
            return Link(this_process.local_rpc)
        with self._starting:
            return self._link or self._start()

    def _start(self) -> Link:
        app = warmed_app(self._worker, self._overrides, in_process=not self._is_isolated, **OFFLINE)
        app = app if self._is_isolated else app.in_threads()
        app = replace(app, hooks=(_mark_job, *app.hooks))
        scheduler = EmbeddedScheduler()
        with ExitStack() as exits, ExitStack() as unless_started:
            rpc = exits.enter_context(closing(LocalRpc(scheduler)))
            # Before the fork, so that jobs inherit the link.
            self._pid, self._link = os.getpid(), (link := Link(rpc.address, scheduler))
            unless_started.callback(setattr, self, "_link", None)
            worker = EmbeddedWorker(app, link, skip_waits=self._skip_waits)
            exits.callback(worker.close)
            worker.stopped.add_done_callback(lambda stopped: scheduler.close(stopped.exception()))
            if app.isolations != {"thread"}:
                rpc.serve()
            worker.fire_schedules()
            unless_started.pop_all()
            self._exits = exits.pop_all()
        return link


def _mark_job(_ctx: JobContext) -> Iterator[None]:
    """Mark the context as a job's, since a job in a thread has the same pid as the test."""
    token = _in_job.set(True)
    try:
        yield
    finally:
        _in_job.reset(token)
