"""Finds out what a plain URL leads to: a single server, or a Redis Cluster.

A hash tag puts all of a worker's keys in one slot, so one master serves them, as behind Sentinel.
redis-py's `RedisCluster` would add only routing by key, and would hide each failover.
"""

import asyncio
import random
from contextlib import suppress
from typing import Any

from redis.crc import key_slot
from redis.exceptions import ResponseError

from milvaion_worker.errors import ConfigurationError
from milvaion_worker.options.redis_url import SENTINEL_EXAMPLE
from milvaion_worker.runtime.redis.connection import (
    Address,
    Connection,
    as_dict,
    read_settings,
    refusals_as_outages,
)
from milvaion_worker.runtime.redis.topology import STANDALONE, Mode, Topology

_ANSWER_TIMEOUT = 2.0
_REFRESH_INTERVAL = 30.0  # A cluster also redirects, so this only keeps the list of nodes fresh.


class SentinelAddress(ConnectionError):
    """The URL is a Sentinel's. That counts as an outage, so jobs still run."""


class ServerDiscovery:
    def __init__(self, url: str, cluster_key_prefix: str) -> None:
        self.settings = read_settings(url)
        self._slot = key_slot(cluster_key_prefix.encode())
        self._named = Address(
            self.settings.get("host", "localhost"), self.settings.get("port", 6379)
        )
        self._nodes: list[Address] = []
        """The cluster's nodes as they were last seen, for when the one in the URL is gone."""

    async def discover(self) -> Topology:
        # In a fixed order, a node that is cut off from the others could mislead us for ever.
        for node in random.sample(self._nodes, len(self._nodes)):
            with suppress(OSError, ConfigurationError):
                if (topology := await self._ask(node)).mode is Mode.CLUSTER:
                    return topology
        return await self._ask(None)

    async def close(self) -> None:
        """Nothing is left open, since each discovery closes its own connection."""

    async def _ask(self, node: Address | None) -> Topology:
        with refusals_as_outages():
            async with asyncio.timeout(_ANSWER_TIMEOUT), Connection(self.settings, node) as server:
                slots = await _read_slots(server)
        return STANDALONE if slots is None else self._read_topology(slots, node or self._named)

    def _read_topology(self, slots: list[Any], asked: Address) -> Topology:
        master, nodes = None, set()
        for first, last, *servers in slots:
            # A node that does not know its own address leaves the host empty.
            shard = [
                Address((host or b"").decode() or asked.host, port) for host, port, *_ in servers
            ]
            nodes.update(shard)
            if first <= self._slot <= last:
                master = shard[0]
        if not master:
            raise ConnectionError(f"no node of the Redis Cluster serves slot {self._slot}")
        self._nodes = sorted(nodes)
        # The URL's address may be the only one that can be reached from here.
        others = [node for node in dict.fromkeys([master, *self._nodes]) if node != self._named]
        return Topology(Mode.CLUSTER, master, (None, *others[:2]), _REFRESH_INTERVAL)


async def _read_slots(server: Connection) -> Any:
    """Return `None` if the server is no part of a cluster."""
    try:
        mode = as_dict(await server.execute("HELLO", 2)).get(b"mode")  # Any user may ask this.
    except ResponseError:  # Redis 5 has no HELLO.
        with suppress(ResponseError):
            return await server.execute("CLUSTER", "SLOTS")
        return None
    if mode == b"sentinel":  # A Sentinel would accept the subscription, and never pass anything on.
        raise SentinelAddress(
            "this is the address of a Sentinel, through which no cancel can arrive. Write "
            f"redis_url (MILVAION_REDIS_URL) as {SENTINEL_EXAMPLE}, with the name of your master."
        )
    return await server.execute("CLUSTER", "SLOTS") if mode == b"cluster" else None
