"""Finds the servers behind `redis_url`, and keeps up with them through failovers."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import cached_property
from typing import Any, NoReturn

from milvaion_worker.errors import ConfigurationError
from milvaion_worker.options import WorkerOptions
from milvaion_worker.options.redis_url import read_sentinel_url
from milvaion_worker.protocol.names import coordination_prefix
from milvaion_worker.runtime.redis.connection import Settings
from milvaion_worker.runtime.redis.discovery import ServerDiscovery
from milvaion_worker.runtime.redis.master import Master, Moved
from milvaion_worker.runtime.redis.sentinel import SentinelDiscovery
from milvaion_worker.runtime.redis.topology import Topology
from milvaion_worker.transports.tasks import race

_STABLE_AFTER = 3.0
"""Longer than the wait for any answer, so a connection that lasts this long has worked."""


class Locator:
    def __init__(self, url: str, options: WorkerOptions) -> None:
        self._url = url
        self._options = options

    @property
    def settings(self) -> Settings:
        return self._discovery.settings

    async def locate(self) -> Topology:
        return await self._discovery.discover()

    async def wait_for_change(self, known: Topology) -> Topology:
        """A failed discovery is ignored, since the servers in use may well be fine."""
        while True:
            await asyncio.sleep(known.refresh_interval)
            with suppress(OSError, ConfigurationError):
                if (latest := await self.locate()) != known:
                    return latest

    async def follow_master(self, work: Callable[[Master], Coroutine[Any, Any, None]]) -> NoReturn:
        """Start the work afresh on each new connection to the master, until there is an outage.

        A move or a closed connection is no outage if the next connection holds.
        """
        topology = await self.locate()
        failed_at = -_STABLE_AFTER
        while True:
            try:
                async with Master(self.settings, topology) as master:
                    topology = await race(work(master), self._wait_for_move(topology)) or topology
            except ConnectionError as error:
                if time.monotonic() - failed_at < _STABLE_AFTER:
                    raise
                failed_at = time.monotonic()
                if isinstance(error, Moved):
                    topology = topology._replace(master=error.address)

    async def aclose(self) -> None:
        with suppress(ConnectionError):
            await self._discovery.close()

    async def _wait_for_move(self, known: Topology) -> Topology:
        latest = known
        while latest.master == known.master:
            latest = await self.wait_for_change(latest)
        return latest

    @cached_property
    def _discovery(self) -> SentinelDiscovery | ServerDiscovery:
        """Made on first use, so that a URL whose query redis-py refuses counts as an outage."""
        if sentinel_url := read_sentinel_url(self._url):
            return SentinelDiscovery(sentinel_url)
        options = self._options
        prefix = coordination_prefix(options.redis_key_prefix, options.worker_id, is_cluster=True)
        return ServerDiscovery(self._url, prefix)
