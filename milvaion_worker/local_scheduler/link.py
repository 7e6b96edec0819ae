"""The way to the embedded scheduler from any process, and the clients that jobs get for it."""

import os
from collections.abc import Callable
from dataclasses import replace
from typing import Concatenate, ParamSpec, TypeVar

from milvaion_worker.client.backend import Backend
from milvaion_worker.jobs.registration.app import App
from milvaion_worker.local_scheduler import rpc
from milvaion_worker.local_scheduler.embedded import EmbeddedScheduler

P = ParamSpec("P")
T = TypeVar("T")

SCHEDULER_GONE = (EOFError, OSError)
"""What a call raises once the scheduler's process has gone. The worker is then stopping."""


class Link:
    """Calls the scheduler directly in its own process, and through its socket from any other."""

    def __init__(self, address: str | None, scheduler: EmbeddedScheduler | None = None) -> None:
        self.address = address
        self._scheduler = scheduler
        self._pid = os.getpid()

    def call(
        self,
        function: Callable[Concatenate[EmbeddedScheduler, P], T],
        *arguments: P.args,
        **keywords: P.kwargs,
    ) -> T:
        if self._scheduler and os.getpid() == self._pid:
            return function(self._scheduler, *arguments, **keywords)
        if not self.address:
            raise RuntimeError(
                "A process that a job starts cannot use ctx.client while the job runs in the "
                "test's own process. Pass isolated=True."
            )
        answer: T = rpc.call(self.address, function, arguments, keywords)
        return answer


def with_local_clients(app: App, link: Link) -> App:
    """Make `ctx.client` reach the embedded scheduler, whatever `api_url` says."""

    def local_backend(blocks: bool) -> Backend:
        # Imported at the first use, since httpx is slow to load and most jobs dispatch nothing.
        from milvaion_worker.local_scheduler.backend import LocalBackend

        return LocalBackend(lambda: link, app.options.worker_id, blocks=blocks)

    clients = replace(app.clients, local_backend=local_backend)
    return replace(app, clients=clients, local_rpc=link.address)
