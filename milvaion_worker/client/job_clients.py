"""The clients behind `ctx.client` and `ctx.async_client`."""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from milvaion_worker.client.asynchronous import AsyncClient
from milvaion_worker.client.backend import Backend, Tracer
from milvaion_worker.client.blocking import Client
from milvaion_worker.errors import ConfigurationError
from milvaion_worker.jobs.registration.definition import JobDefinition
from milvaion_worker.options.worker import WorkerOptions, client_options_of


@dataclass(frozen=True, eq=False, kw_only=True)
class JobClients:
    """Each client is made at its first use, and then serves all jobs of the process."""

    options: WorkerOptions
    jobs: Collection[JobDefinition]
    tracer: Tracer | None
    local_backend: Callable[[bool], Backend] | None = None
    """Set if a local scheduler runs the jobs. Its argument says whether the backend blocks."""

    @cached_property
    def blocking(self) -> Client:
        return Client._with_backend(self._backend(blocks=True))

    @cached_property
    def asynchronous(self) -> AsyncClient:
        return AsyncClient._with_backend(self._backend(blocks=False))

    def preload(self) -> None:
        """Before a fork, or each job that dispatches would load httpx and the CA certificates."""
        if self.options.api_url and not self.local_backend:
            import httpcore  # noqa: F401 - httpx loads it only for its first connection pool

            with suppress(ConfigurationError):  # A job that needs a client will be told.
                _ = self.blocking, self.asynchronous

    def _backend(self, *, blocks: bool) -> Backend:
        backend = self.local_backend(blocks) if self.local_backend else self._remote(blocks)
        backend.own_jobs, backend.tracer = self.jobs, self.tracer
        return backend

    def _remote(self, blocks: bool) -> Backend:
        from milvaion_worker.client.rest.backend import RestBackend

        if options := client_options_of(self.options):
            return RestBackend(options, blocks=blocks)
        raise ConfigurationError(
            "ctx.client needs the address of Milvaion's API, and the worker has none. "
            "Set api_url (MILVAION_API_URL) and api_key (MILVAION_API_KEY) on the worker."
        )
