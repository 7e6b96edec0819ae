"""Tries on RabbitMQ what the worker does there, but creates no queue and moves no message.

RabbitMQ checks a permission before it looks at the arguments. So a request with an invalid
argument shows whether the user may make it, and has no effect.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

from aio_pika import Message
from aio_pika.exceptions import (
    ChannelInvalidStateError,
    ChannelNotFoundEntity,
    ChannelPreconditionFailed,
)
from aiormq import ChannelAccessRefused

from milvaion_worker.errors import ConfigurationError
from milvaion_worker.jobs.registration.app import App
from milvaion_worker.options.kinds import without_login
from milvaion_worker.transports.findings import Finding
from milvaion_worker.transports.hops import WITHOUT_DELAYS
from milvaion_worker.transports.rabbitmq import refusals
from milvaion_worker.transports.rabbitmq.client import Connection
from milvaion_worker.transports.rabbitmq.connection import connect, open_channel
from milvaion_worker.transports.rabbitmq.delay_queues import DelayQueues
from milvaion_worker.transports.rabbitmq.frames import Consume
from milvaion_worker.transports.rabbitmq.topology import (
    EXCHANGES,
    ROUTES,
    Exchange,
    Queue,
    Topology,
)

_INVALID_TO_DECLARE: dict[str, Any] = {"x-message-ttl": "invalid", "alternate-exchange": 0}
"""The first is invalid for a queue, and the second for an exchange."""
_INVALID_TO_CONSUME = {"x-priority": "invalid"}
_TIME_TO_PUBLISH = 5.0
_TIME_TO_DECLARE = 5.0


class _QueueUnavailable(Exception):
    def __init__(self, queue: Queue, reason: object) -> None:
        super().__init__(
            f"Cannot use the queue {queue.name} ({reason}). Start the node that holds it. "
            "Until then, a worker goes on with its other queues."
        )


async def inspect_login(url: str) -> AsyncIterator[Finding]:
    """Raises if it cannot log in."""
    async with connect(url):
        yield Finding("ok", "RabbitMQ", f"Logged in at {without_login(url)}")


async def inspect_queues(app: App, url: str) -> AsyncIterator[Finding]:
    queue_type = app.options.queue_type
    async with connect(url) as connection:
        dry_run = _DryRun(connection)
        try:
            await dry_run.try_all(Topology(app))
        except ChannelPreconditionFailed as refusal:
            yield Finding("fail", "queues", str(refusals.explain_mismatch(refusal, queue_type)))
        except ChannelAccessRefused as refusal:
            yield Finding("fail", "queues", str(refusals.explain_denial(refusal)))
        except _QueueUnavailable as problem:
            yield Finding("fail", "queues", str(problem))
        else:
            yield _describe_queues(dry_run, queue_type)
            yield await _inspect_waits(dry_run, DelayQueues(app.options))


async def _inspect_waits(dry_run: "_DryRun", queues: DelayQueues) -> Finding:
    try:
        counts = [await dry_run.count_if_present(queue) for queue in queues.all.members]
    except (ChannelAccessRefused, ChannelPreconditionFailed, _QueueUnavailable) as refusal:
        text = (
            f"The worker cannot use the queues and exchanges {queues.all.name} ({refusal}). "
            f"Until it can, {WITHOUT_DELAYS}."
        )
        return Finding("warn", "waits", text)
    if all(count is None for count in counts):
        return Finding("ok", "waits", f"The worker will create {queues.all.name}")
    return Finding("ok", "waits", f"{sum(filter(None, counts))} job(s) wait in {queues.all.name}")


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
    """Each request gets a channel of its own, since a refusal closes it."""

    def __init__(self, connection: Connection) -> None:
        self.queues_found = self.queues_missing = 0
        self.existing_type = ""
        self._connection = connection

    async def try_all(self, topology: Topology) -> None:
        for exchange in EXCHANGES:
            await self._declare(exchange)
        for queue in (*topology.scheduler_queues, *topology.job_queues):
            await self._try_queue(queue)
        for queue in topology.taken_queues:
            with suppress(ChannelNotFoundEntity, ChannelPreconditionFailed):
                await self._try_consume(queue)
        for exchange_name, key in ROUTES.values():
            with suppress(ChannelNotFoundEntity):
                await self._publish_and_roll_back(exchange_name, key)

    async def count_if_present(self, queue: Queue) -> int | None:
        if not await self._find(queue):
            return None
        async with open_channel(self._connection) as channel:
            return await queue.count_ready(channel)

    async def _find(self, queue: Queue) -> bool:
        try:
            async with asyncio.timeout(_TIME_TO_DECLARE):
                return await self._declare(queue)
        except TimeoutError:  # RabbitMQ 4 does not answer for a queue on a node that has died.
            raise _QueueUnavailable(queue, "it did not answer in time") from None
        except ChannelNotFoundEntity as refusal:
            raise _QueueUnavailable(queue, refusal) from None

    async def _try_queue(self, queue: Queue) -> None:
        if await self._find(queue):
            self.queues_found += 1
            self.existing_type = self.existing_type or await queue.find_type(self._connection)
        else:
            self.queues_missing += 1
        # Binding changes nothing, since an existing queue already has its bindings.
        with suppress(ChannelNotFoundEntity):
            async with open_channel(self._connection) as channel:
                await queue.bind(channel)

    async def _declare(self, entity: Exchange | Queue) -> bool:
        """Return whether it exists.

        Never creates a queue: one of the wrong type would keep the scheduler from starting.
        """
        try:
            async with open_channel(self._connection) as channel:
                await entity.declare(channel, passive=True)
                await entity.declare(channel)  # Redeclaring makes RabbitMQ compare the settings.
                return True
        except ChannelNotFoundEntity as refusal:
            if refusals.is_queue_down(refusal):
                raise
        with suppress(ChannelPreconditionFailed):
            async with open_channel(self._connection) as channel:
                await entity.declare(channel, **_INVALID_TO_DECLARE)
        return False

    async def _try_consume(self, queue: Queue) -> None:
        async with open_channel(self._connection) as channel:
            # aio-pika's `consume` refuses a name that is not ASCII.
            underlay = await channel.get_underlay_channel()
            await underlay.rpc(Consume(queue=queue.name, arguments={**_INVALID_TO_CONSUME}))

    async def _publish_and_roll_back(self, exchange_name: str, key: str) -> None:
        async with open_channel(self._connection) as channel:
            transaction = channel.transaction()
            await transaction.select()
            exchange = await channel.get_exchange(exchange_name, ensure=False)
            await exchange.publish(Message(b""), key, mandatory=False)
            try:
                await transaction.rollback(timeout=_TIME_TO_PUBLISH)
            except ChannelInvalidStateError:  # The refusal of the publish has come first.
                await channel.raise_when_closed()
            except TimeoutError:
                raise ConfigurationError(
                    "RabbitMQ takes no messages, as happens during a memory or disk alarm. "
                    "Look at `rabbitmq-diagnostics alarms`."
                ) from None
