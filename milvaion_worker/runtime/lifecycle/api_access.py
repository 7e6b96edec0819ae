"""The worker's own connection to the REST API."""

import asyncio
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
        self._loading = asyncio.Lock()

    async def api(self) -> "Api":
        async with self._loading:
            self._api = self._api or await asyncio.to_thread(self._load)
        return self._api

    async def close(self) -> None:
        if self._api:
            await self._api.pool.close()

    def _load(self) -> "Api":
        """Off the event loop, since loading httpx and the CA certificates takes a while."""
        from milvaion_worker.client.rest.api import Api
        from milvaion_worker.client.rest.http_pool import AsyncHttpPool

        return Api(self._options, AsyncHttpPool(), self._logger.warning)
