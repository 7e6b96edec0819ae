"""The embedded scheduler as tests use it."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, closing
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, NoReturn, Self, cast

from milvaion_worker.client.asynchronous import AsyncClient
from milvaion_worker.client.blocking import Client
from milvaion_worker.jobs.registration.signature import Overrides
from milvaion_worker.jobs.running.context import JobContext
from milvaion_worker.jobs.running.this_process import this_process
from milvaion_worker.local_scheduler.api import LocalApi
from milvaion_worker.local_scheduler.backend import LocalBackend
from milvaion_worker.local_scheduler.embedded import OFFLINE, EmbeddedScheduler
from milvaion_worker.local_scheduler.rpc import Caller, LocalRpc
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
        self._backend = LocalBackend(self._started, blocks=True)
        self.async_client = AsyncClient._on(LocalBackend(self._started, blocks=False))
        """The same scheduler as an `AsyncClient`. Closing that stops nothing."""
        self._backend.own_jobs = self.async_client._backend.own_jobs = worker._definitions.values()
        self._worker = worker
        self._overrides = overrides
        self._is_isolated = isolated
        self._skip_waits = skip_waits
        self._api: LocalApi | None = None
        self._api_for_jobs: LocalApi | None = None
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

    def close(self) -> None:
        """Stop the worker, and interrupt the jobs that are running. In a job, it does nothing."""
        if self._may_stop() and self._api:
            self._is_closed = True
            self._exits.close()

    def _may_stop(self) -> bool:
        return os.getpid() == self._pid and not _in_job.get()

    def _started(self) -> LocalApi:
        if os.getpid() != self._pid and self._api_for_jobs:
            return self._api_for_jobs
        if this_process.local_rpc:  # A spawned job, whose import has made a copy of the scheduler.
            return cast(LocalApi, Caller(this_process.local_rpc))
        if self._api is None:
            self._start()
        return cast(LocalApi, self._api)

    def _start(self) -> None:
        app = warmed_app(self._worker, self._overrides, in_process=not self._is_isolated, **OFFLINE)
        app = app if self._is_isolated else app.in_threads()
        with ExitStack() as exits:
            rpc = exits.enter_context(closing(LocalRpc()))
            self._pid, self._api_for_jobs = os.getpid(), cast(LocalApi, Caller(rpc.address))
            app = replace(app, hooks=(_mark_job, *app.hooks), local_rpc=rpc.address)
            scheduler = EmbeddedScheduler(app, skip_waits=self._skip_waits)
            exits.callback(scheduler.close)
            self._api = LocalApi(scheduler)
            if app.isolations != {"thread"}:
                rpc.serve(self._api)
            scheduler.fire_schedules()
            self._exits = exits.pop_all()


def _mark_job(_ctx: JobContext) -> Iterator[None]:
    """Mark the context as a job's, since a job in a thread has the same pid as the test."""
    token = _in_job.set(True)
    try:
        yield
    finally:
        _in_job.reset(token)
