"""Keeps each queue declared and in use, whatever happens to the others."""

import asyncio
import logging
from collections.abc import Callable, Iterable
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import NoReturn

from aio_pika.exceptions import ChannelPreconditionFailed

from milvaion_worker.errors import ConfigurationError
from milvaion_worker.transports.connection_monitor import ConnectionMonitor
from milvaion_worker.transports.interface import Logger
from milvaion_worker.transports.problems import Cause
from milvaion_worker.transports.rabbitmq.client import Channel, Connection
from milvaion_worker.transports.rabbitmq.connection import open_channel, translated_errors
from milvaion_worker.transports.rabbitmq.queue_channel import SILENT_AFTER, QueueChannel
from milvaion_worker.transports.rabbitmq.refusals import explain_mismatch
from milvaion_worker.transports.rabbitmq.topology import Queue
from milvaion_worker.transports.tasks import run_until_one_fails

_STEADY_AFTER = 0.5
"""A queue in trouble must work this long, since it may allow a declaration but no consumer."""
_PAUSE_BETWEEN_CHECKS = 0.25

Use = Callable[[QueueChannel], AbstractAsyncContextManager[object]]
"""Entered once the queue is declared on a new channel, and left before that channel closes."""


class QueueKeeper:
    """Holds a channel for one queue, and opens another whenever that one fails."""

    def __init__(
        self,
        queue: Queue,
        logger: Logger,
        use: Use = nullcontext,
        meanwhile: str = "the other queues go on",
    ) -> None:
        self.queue = queue
        self.monitor = ConnectionMonitor(f"RabbitMQ's queue {queue.name}", "")
        """Retries the channel with backoff, and tells of each kind of trouble once."""
        self.monitor.watchers.append(self._on_change)
        self.is_available = asyncio.Event()
        """Clear only while the queue is known to be in trouble."""
        self.is_available.set()
        self.has_answered = asyncio.Event()
        """On this connection, the queue has been declared, or found to be in trouble."""
        self._logger = logger
        self._use = use
        self._meanwhile = meanwhile
        self._needs_check = asyncio.Event()
        self._connection: Connection

    @property
    def problem(self) -> str:
        if self.is_available.is_set():
            return ""
        return f"Cannot use {self.monitor.service}: {self.monitor.problem}"

    def check_soon(self) -> None:
        """Find out whether the queue is deleted or down, as after a publish to it has failed."""
        self._needs_check.set()

    async def serve(self, connection: Connection) -> None:
        """Raises only for a refusal at the start. Cancel it when the connection closes."""
        self._connection = connection
        try:
            await self.monitor.maintain(self._session)
        finally:
            self.has_answered.clear()

    async def _session(self, on_connected: Callable[[], None]) -> None:
        connection = self._connection
        try:
            with translated_errors():
                async with open_channel(connection) as opened:
                    channel = QueueChannel(connection, opened, self._on_silence)
                    await self._hold(channel, on_connected)
        except Exception as error:
            if not connection.is_open:
                await asyncio.Future()  # The queue is not at fault, so it gets no warning.
            if not (isinstance(error, ConfigurationError) and self.monitor.refusal_is_fatal):
                self.has_answered.set()
            raise

    async def _hold(self, channel: QueueChannel, on_connected: Callable[[], None]) -> NoReturn:
        self._needs_check.clear()
        await channel.call(self._declare(channel.channel))
        async with self._use(channel):
            self.has_answered.set()
            await run_until_one_fails(
                channel.channel.raise_when_closed(),
                channel.raise_when_failed(),
                self._keep_checking(channel, on_connected),
            )

    async def _keep_checking(
        self, channel: QueueChannel, on_connected: Callable[[], None]
    ) -> NoReturn:
        if self.problem:
            await asyncio.sleep(_STEADY_AFTER)
        on_connected()
        while True:
            await self._needs_check.wait()
            self._needs_check.clear()
            # Passively first: the channel of a deleted queue must end, and its deliveries with it.
            await channel.call(self.queue.declare(channel.channel, passive=True))
            await channel.call(self._declare(channel.channel))  # A binding may be missing.
            await asyncio.sleep(_PAUSE_BETWEEN_CHECKS)

    async def _declare(self, channel: Channel) -> None:
        try:
            await self.queue.set_up(channel)
        except ChannelPreconditionFailed as refusal:
            raise explain_mismatch(refusal, self.queue.declared_type) from None

    def _on_silence(self, is_silent: bool) -> None:
        self.monitor.report(self._session, TimeoutError() if is_silent else None)

    def _on_change(self, monitor: ConnectionMonitor) -> None:
        if not monitor.is_up:
            self.is_available.clear()
            level = logging.ERROR if monitor.latest.cause is Cause.BUG else logging.WARNING
            text = "%s. Trying again, while %s."
            self._logger.log(level, text, self.problem, self._meanwhile, exc_info=monitor.new_bug)
        elif self.problem:
            self.is_available.set()
            self._logger.info("Connected to %s again", monitor.service)


async def wait_for_answers(keepers: Iterable[QueueKeeper]) -> None:
    """Return once each queue is declared or in trouble, or the rest have long been silent."""
    pending = {asyncio.create_task(keeper.has_answered.wait()) for keeper in keepers}
    try:
        while pending:
            answered, pending = await asyncio.wait(
                pending, timeout=SILENT_AFTER, return_when=asyncio.FIRST_COMPLETED
            )
            if not answered:
                return
    finally:
        for waiting in pending:
            waiting.cancel()
