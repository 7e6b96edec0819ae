"""The worker's own connection to the REST API."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from milvaion_worker.options.client import ClientOptions
from milvaion_worker.transports.interface import Logger

if TYPE_CHECKING:
    from milvaion_worker.client.rest.api import Api


class ApiAccess:
    def __init__(self, options: ClientOptions, logger: Logger) -> None:
        self._options = options
        self._logger = logger
        self._api: Api | None = None
        self._lock = asyncio.Lock()

    @asynccontextmanager
    async def open(self) -> AsyncIterator["Api"]:
        """Callers take turns, since each changes definitions according to what it has just read."""
        async with self._lock:
            self._api = self._api or await asyncio.to_thread(self._load)
            try:
                yield self._api
            finally:
                await self._api.pool.close()

    def _load(self) -> "Api":
        """Off the event loop, since loading httpx and the CA certificates takes a while."""
        from milvaion_worker.client.rest.api import Api
        from milvaion_worker.client.rest.http_pool import AsyncHttpPool

        return Api(self._options, AsyncHttpPool(), self._logger.warning)
