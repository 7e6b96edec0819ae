"""A channel that serves one queue, so that the queue's trouble reaches no other."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, NoReturn, TypeVar

from aiormq.abc import DeliveredMessage

from milvaion_worker.transports.rabbitmq.client import Channel, Connection
from milvaion_worker.transports.rabbitmq.connection import translated_errors
from milvaion_worker.transports.rabbitmq.frames import Consume

SILENT_AFTER = 5.0

T = TypeVar("T")


class QueueChannel:
    """Its calls have no timeout and are never cancelled. Heartbeats reveal a dead link.

    RabbitMQ 4.2 leaves a call about a queue on a killed node unanswered. aiormq gives a call up by
    closing its channel, and after a few such closes the broker reset the whole connection.
    """

    def __init__(
        self, connection: Connection, channel: Channel, on_silence: Callable[[bool], None]
    ) -> None:
        """`on_silence` is told when a call is overdue, and when none is any longer."""
        self.connection = connection
        self.channel = channel
        self._on_silence = on_silence
        self._calls: set[asyncio.Task[Any]] = set()
        self._overdue: set[asyncio.Task[Any]] = set()
        self._failure: Exception | None = None
        self._has_failed = asyncio.Event()

    def start(self, call: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Run a coroutine that uses `channel`. If it raises, the channel fails with that error."""
        task = asyncio.create_task(call)
        timer = asyncio.get_running_loop().call_later(SILENT_AFTER, self._on_overdue, task)
        self._calls.add(task)
        task.add_done_callback(lambda _: timer.cancel())
        task.add_done_callback(self._on_done)
        return task

    async def call(self, call: Coroutine[Any, Any, T]) -> T:
        # Not `shield`, which from Python 3.14 logs the error of a call whose caller has gone.
        await asyncio.wait([task := self.start(call)])
        return task.result()

    async def consume(
        self,
        queue: str,
        tag: str,
        on_message: Callable[[DeliveredMessage], Coroutine[Any, Any, None]],
    ) -> None:
        """aio-pika's `consume` refuses a name that is not ASCII, and with its `IncomingMessage`
        a delivery and its ack take 200 µs of CPU rather than 150 µs."""
        underlay = await self.channel.get_underlay_channel()
        underlay.consumers[tag] = on_message
        await underlay.rpc(Consume(queue=queue, consumer_tag=tag))

    async def cancel(self, queue: str, tag: str) -> None:
        await (await self.channel.get_queue(queue, ensure=False)).cancel(tag)

    async def fail_when_a_consumer_is_cancelled(self) -> None:
        cancelled = ConnectionError(
            "RabbitMQ cancelled the consumer, as when a queue is deleted or its node is down"
        )
        underlay = await self.channel.get_underlay_channel()  # aio-pika hides these cancels.
        underlay.on_consumer_cancel_callbacks.add(lambda _: self.fail(cancelled))

    def flush(self) -> asyncio.Task[Any]:
        """An ack has no reply, so only the reply to a later call shows that it has arrived."""
        return self.start(self.channel.set_qos(prefetch_count=1))

    def fail(self, error: Exception) -> None:
        """Have the channel closed, which returns its deliveries to the queue."""
        self._failure = self._failure or error
        self._has_failed.set()

    async def raise_when_failed(self) -> NoReturn:
        await self._has_failed.wait()
        assert self._failure
        raise self._failure

    def _on_overdue(self, task: asyncio.Task[Any]) -> None:
        if self.connection.is_open:
            self._overdue.add(task)
            self._on_silence(True)

    def _on_done(self, task: asyncio.Task[Any]) -> None:
        self._calls.remove(task)
        try:
            with translated_errors():
                task.result()
        except Exception as error:
            self.fail(error)
        if task in self._overdue:
            self._overdue.remove(task)
            if not self._overdue and not self._failure:
                self._on_silence(False)
