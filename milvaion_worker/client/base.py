"""The constructors that `Client` and `AsyncClient` share."""

from typing import ClassVar, Self, TypedDict, Unpack

from milvaion_worker.client.backend import Backend
from milvaion_worker.options import Duration
from milvaion_worker.options.client import ClientOptions


class ClientKeywords(TypedDict, total=False):
    api_url: str
    api_key: str | None
    worker_id: str | None
    api_username: str | None
    api_password: str | None
    api_timeout: Duration


class BaseClient:
    _blocks: ClassVar[bool]
    _backend: Backend

    def __init__(
        self,
        api_url: str,
        *,
        api_key: str | None = None,
        worker_id: str | None = None,
        api_username: str | None = None,
        api_password: str | None = None,
        api_timeout: Duration = 10,
    ) -> None:
        """Connects to nothing yet. `worker_id` names the worker whose jobs it dispatches."""
        from milvaion_worker.client.rest.backend import RestBackend

        options = ClientOptions(
            api_url=api_url,
            api_key=api_key,
            worker_id=worker_id,
            api_username=api_username,
            api_password=api_password,
            api_timeout=api_timeout,
        )
        self._backend = RestBackend(options, blocks=self._blocks)

    @classmethod
    def from_env(cls, **overrides: Unpack[ClientKeywords]) -> Self:
        """Read `MILVAION_API_*` and `MILVAION_WORKER_ID`. An argument beats a variable."""
        return cls(**ClientOptions.values_from_env(**overrides))

    @classmethod
    def _with_backend(cls, backend: Backend) -> Self:
        client = cls.__new__(cls)
        client._backend = backend
        return client
