"""Listens on a channel of Redis, such as that of the scheduler's requests to cancel.

Redis does not replay a channel, so an instance that moved its subscription after a failover would
miss the messages in between. It subscribes on several servers instead, and hears most messages from
each of them.
"""

import asyncio
from collections.abc import Callable
from typing import NoReturn

from milvaion_worker.runtime.redis.connection import Address, Connection
from milvaion_worker.runtime.redis.locator import Locator
from milvaion_worker.runtime.redis.subscription import Subscription
from milvaion_worker.runtime.redis.topology import Topology
from milvaion_worker.transports.tasks import cancel_and_wait, race


class ChannelListener:
    def __init__(
        self, locator: Locator, channel: str, on_messages: Callable[[list[bytes]], None]
    ) -> None:
        self._locator = locator
        self._channel = channel
        self._on_messages = on_messages
        self._subscriptions: dict[Address | None, tuple[Subscription, asyncio.Task[None]]] = {}
        self._has_changed = asyncio.Event()

    async def session(self, on_connected: Callable[[], None]) -> None:
        """The session lasts until all its subscriptions have failed."""
        topology = await self._locator.locate()
        try:
            await race(self._follow(topology), self._supervise(on_connected))
        finally:
            await self._subscribe_at(())

    async def _follow(self, topology: Topology) -> NoReturn:
        while True:
            await self._subscribe_at(topology.subscribe_at)
            topology = await self._locator.wait_for_change(topology)

    async def _subscribe_at(self, addresses: tuple[Address | None, ...]) -> None:
        for address in addresses:
            if address not in self._subscriptions:
                connection = Connection(self._locator.settings, address)
                new = Subscription(
                    connection, self._channel, self._on_messages, self._has_changed.set
                )
                task: asyncio.Task[None] = asyncio.create_task(new.maintain())
                task.add_done_callback(lambda _: self._has_changed.set())
                self._subscriptions[address] = new, task
        unwanted = self._subscriptions.keys() - addresses
        await cancel_and_wait([self._subscriptions.pop(address)[1] for address in unwanted])

    async def _supervise(self, on_connected: Callable[[], None]) -> NoReturn:
        while True:
            await self._has_changed.wait()
            self._has_changed.clear()
            for _, task in self._subscriptions.values():
                if task.done():
                    task.result()  # Only a bug ends a subscription's task.
            subscriptions = [subscription for subscription, _ in self._subscriptions.values()]
            errors = [each.error for each in subscriptions if each.error]
            if len(errors) == len(subscriptions):
                raise errors[0]
            if any(each.is_live for each in subscriptions):
                on_connected()
