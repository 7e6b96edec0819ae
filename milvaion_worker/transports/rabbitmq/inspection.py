"""Compares RabbitMQ with what the worker would declare, and changes nothing."""

from collections.abc import AsyncIterator
from typing import Any, cast

import aiormq
from aiormq.abc import AbstractChannel

from milvaion_worker.errors import ConfigurationError
from milvaion_worker.jobs.app import App
from milvaion_worker.options.kinds import without_login
from milvaion_worker.transports.findings import Finding
from milvaion_worker.transports.rabbitmq.connection import open_channel
from milvaion_worker.transports.rabbitmq.topology import Topology


async def inspect(app: App) -> AsyncIterator[Finding]:
    """Raises if it cannot log in."""
    url = app.options.rabbitmq_url
    async with open_channel(url, confirms=False) as channel:
        yield Finding("ok", "RabbitMQ", f"Logged in at {without_login(url)}")
        yield await _inspect_queues(app, _ExistingOnly(channel))


async def _inspect_queues(app: App, channel: "_ExistingOnly") -> Finding:
    queue_type = app.options.queue_type
    try:
        await Topology(app).declare(cast(AbstractChannel, channel))
    except ConfigurationError as mismatch:
        return Finding("fail", "queues", str(mismatch))
    if not channel.queues_found:
        return Finding(
            "warn",
            "queues",
            f"None of Milvaion's exist, so queue_type {queue_type!r} is untested. Start the "
            "scheduler first, or check the vhost in rabbitmq_url (MILVAION_RABBITMQ_URL).",
        )
    to_create = f"; the worker will create {channel.queues_missing} more"
    text = f"{channel.queues_found} exist and are {queue_type}"
    return Finding("ok", "queues", text + to_create if channel.queues_missing else text)


class _ExistingOnly:
    """A channel that declares only what exists, which makes RabbitMQ compare the settings.

    A queue created with the wrong type would keep the scheduler from starting.
    """

    def __init__(self, channel: AbstractChannel) -> None:
        self.queues_found = self.queues_missing = 0
        self._channel = channel

    async def exchange_declare(self, name: str, **settings: Any) -> None:
        await self._redeclare("exchange_declare", name, settings)

    async def queue_declare(self, name: str, **settings: Any) -> None:
        if await self._redeclare("queue_declare", name, settings):
            self.queues_found += 1
        else:
            self.queues_missing += 1

    async def queue_bind(self, *_binding: str, **_settings: Any) -> None:
        """A binding has no settings to compare."""

    async def _redeclare(self, method: str, name: str, settings: dict[str, Any]) -> bool:
        try:
            await getattr(self._channel, method)(name, passive=True)
        except aiormq.ChannelNotFoundEntity:  # It closes the channel.
            self._channel = await self._channel.connection.channel(publisher_confirms=False)
            return False
        await getattr(self._channel, method)(name, **settings)
        return True
