"""Tries on RabbitMQ what the worker does there, but creates no queue and moves no message.

RabbitMQ checks a permission before it looks at the arguments. So a request with an invalid
argument shows whether the user may make it, and has no effect.
"""

import copy
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any, cast

import aiormq
from pamqp.base import Frame
from pamqp.commands import Exchange

from milvaion_worker.errors import ConfigurationError
from milvaion_worker.jobs.registration.app import App
from milvaion_worker.options.kinds import without_login
from milvaion_worker.transports.findings import Finding
from milvaion_worker.transports.rabbitmq import refusals
from milvaion_worker.transports.rabbitmq.connection import open_channel
from milvaion_worker.transports.rabbitmq.frames import BindQueue, Consume, DeclareQueue
from milvaion_worker.transports.rabbitmq.topology import ROUTES, Declaration, Topology

_INVALID_TO_DECLARE = {"x-message-ttl": "invalid", "alternate-exchange": 0}
"""The first is invalid for a queue, and the second for an exchange."""
_INVALID_TO_CONSUME = {"x-priority": "invalid"}
_TIME_TO_PUBLISH = 5.0


async def inspect(app: App) -> AsyncIterator[Finding]:
    """Raises if it cannot log in."""
    url, queue_type = app.options.rabbitmq_url, app.options.queue_type
    async with open_channel(url, confirms=False) as channel:
        yield Finding("ok", "RabbitMQ", f"Logged in at {without_login(url)}")
        dry_run = _DryRun(channel)
        try:
            await dry_run.try_all(Topology(app))
        except aiormq.ChannelPreconditionFailed as refusal:
            yield Finding("fail", "queues", str(refusals.explain_mismatch(refusal, queue_type)))
        except aiormq.ChannelAccessRefused as refusal:
            yield Finding("fail", "queues", str(refusals.explain_denial(refusal)))
        else:
            yield _describe_queues(dry_run, queue_type)


def _describe_queues(dry_run: "_DryRun", queue_type: str) -> Finding:
    if not dry_run.queues_found:
        return Finding(
            "warn",
            "queues",
            f"None of Milvaion's exist, so queue_type {queue_type!r} is untested. Start the "
            "scheduler first, or check the vhost in rabbitmq_url (MILVAION_RABBITMQ_URL).",
        )
    text = f"{dry_run.queues_found} exist and are {dry_run.existing_type}"
    if dry_run.existing_type != queue_type:
        text += ", the vhost's default type"
    if dry_run.queues_missing:
        text += f"; the worker will create {dry_run.queues_missing} more"
    return Finding("ok", "queues", text)


class _DryRun:
    def __init__(self, channel: aiormq.Channel) -> None:
        self.queues_found = self.queues_missing = 0
        self.existing_type = ""
        self._channel = channel

    async def try_all(self, topology: Topology) -> None:
        for declaration in topology.declarations:
            await self._declare(declaration)
        for queue in topology.taken_queues:
            with suppress(aiormq.ChannelNotFoundEntity, aiormq.ChannelPreconditionFailed):
                await self._send(Consume(queue=queue.name, arguments={**_INVALID_TO_CONSUME}))
        for exchange, key in ROUTES.values():
            with suppress(aiormq.ChannelNotFoundEntity):
                await self._publish_and_roll_back(exchange, key)

    async def _declare(self, declaration: Declaration) -> None:
        """Never creates a queue: one of the wrong type would keep the scheduler from starting."""
        if isinstance(declaration, BindQueue):
            # Binding changes nothing, since an existing queue already has this binding.
            with suppress(aiormq.ChannelNotFoundEntity):
                await self._send(declaration)
            return
        is_queue = isinstance(declaration, DeclareQueue)
        try:
            await self._send(_changed(declaration, {}, passive=True))
        except aiormq.ChannelNotFoundEntity:
            self.queues_missing += is_queue
            with suppress(aiormq.ChannelPreconditionFailed):
                await self._send(_changed(declaration, _INVALID_TO_DECLARE))
        else:
            await self._send(declaration)  # Redeclaring makes RabbitMQ compare the settings.
            self.queues_found += is_queue
            if is_queue and not self.existing_type:
                self.existing_type = await self._find_type(declaration)

    async def _find_type(self, declaration: Exchange.Declare | DeclareQueue) -> str:
        """A declaration with no type matches the vhost's default, whichever that is."""
        try:
            await self._send(_changed(declaration, {"x-queue-type": "classic"}))
        except aiormq.ChannelPreconditionFailed as refusal:
            return refusals.existing_queue_type(refusal) or "not classic"
        return "classic"

    async def _publish_and_roll_back(self, exchange: str, key: str) -> None:
        channel = await self._open_channel()
        await channel.tx_select()
        await channel.basic_publish(b"", exchange=exchange, routing_key=key, wait=False)
        try:
            await channel.tx_rollback(timeout=_TIME_TO_PUBLISH)
        except TimeoutError:
            raise ConfigurationError(
                "RabbitMQ takes no messages, as happens during a memory or disk alarm. "
                "Look at `rabbitmq-diagnostics alarms`."
            ) from None

    async def _send(self, frame: Frame) -> None:
        await (await self._open_channel()).rpc(frame)

    async def _open_channel(self) -> aiormq.Channel:
        """Reopen the channel if needed, since each refusal closes it."""
        if self._channel.is_closed:
            opening = self._channel.connection.channel(publisher_confirms=False)
            self._channel = cast(aiormq.Channel, await opening)
        return self._channel


def _changed(
    declaration: Exchange.Declare | DeclareQueue,
    arguments: dict[str, Any],
    *,
    passive: bool = False,
) -> Frame:
    changed = copy.copy(declaration)
    changed.passive, changed.arguments = passive, declaration.arguments | arguments
    return changed
