"""A broker inside the worker's process, for development and tests. It keeps nothing."""

import asyncio
import itertools
import math
import time
from collections import deque
from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol

from milvaion_worker.protocol.incoming import (
    HEADERS_OF_ONE_ATTEMPT,
    NOT_BEFORE_HEADER,
    RETRY_COUNT_HEADER,
    JobMessage,
    UnreadableMessage,
    read_job,
    read_not_before,
)
from milvaion_worker.protocol.outgoing import Headers, Outgoing, Stream
from milvaion_worker.transports.connection_monitor import ConnectionMonitor
from milvaion_worker.transports.interface import (
    MOST_HELD,
    Delivery,
    Identity,
    Logger,
    Receive,
    Stage,
)

_SKIPPED_DEFER = 0.25


class Queued(NamedTuple):
    body: bytes
    headers: Mapping[str, object]
    is_redelivered: bool = False


class SchedulerSide(Protocol):
    """Called on the worker's event loop."""

    def on_message(self, message: Outgoing) -> None: ...

    def on_ack(self, message: JobMessage) -> None: ...


class MemoryTransport:
    max_message_bytes = 16 * 2**20
    is_scheduler_remote = False

    def __init__(self, scheduler: SchedulerSide, logger: Logger, *, skip_waits: bool) -> None:
        self.connection = ConnectionMonitor("the embedded scheduler", "memory")
        self.holds_retries = not skip_waits
        self.queue: deque[Queued] = deque()
        self._scheduler = scheduler
        self._logger = logger
        self._receive: Receive | None = None
        self._held = 0
        self._uncounted: set[Delivery] = set()
        self._keys = itertools.count()

    def enqueue(self, queued: Queued) -> None:
        self.queue.append(queued)
        self._deliver()

    async def serve(self) -> None:
        self.connection.report(self, None)

    def start_receiving(self, receive: Receive, on_acks_in_doubt: Callable[[], None]) -> None:
        self._receive = receive
        self._deliver()

    def note_stage(self, delivery: Delivery, stage: Stage) -> None:
        """A running job takes no room. Nor does a limited one, which has no broker to wait in."""
        if stage not in (Stage.LIMITED, Stage.RUNNING):
            self._uncounted.discard(delivery)
        else:
            self._uncounted.add(delivery)
            self._deliver()

    def request_turn(self, delivery: Delivery) -> None:
        """The slots alone decide the order."""

    async def stop_receiving(self) -> None:
        self._receive = None

    def suspend(self) -> None:
        """There is no other instance, so the jobs may as well wait in this one."""

    def resume(self) -> None:
        """Nothing was suspended."""

    def why_not_receiving(self) -> str:
        return ""

    async def is_empty(self) -> bool:
        return not self.queue

    async def count_delayed(self) -> int:
        return 0

    def send(self, message: Outgoing) -> asyncio.Future[bool]:
        self._scheduler.on_message(message)
        confirmed: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        confirmed.set_result(True)
        return confirmed

    async def close(self) -> None:
        """There is no connection."""

    def longest_wait(self, *, is_deferred: bool) -> float:
        """A job may defer until another has ended, and would spin if that wait were skipped too."""
        if self.holds_retries:
            return math.inf
        return _SKIPPED_DEFER if is_deferred and self._held > 1 else 0

    def settle(self, delivery: Delivery, returned: Queued | None) -> None:
        self._held -= 1
        self._uncounted.discard(delivery)
        if returned:
            self.queue.appendleft(returned)
        else:
            self._scheduler.on_ack(delivery.message)
        self._deliver()

    def _deliver(self) -> None:
        while self._receive and self.queue and self._held - len(self._uncounted) < MOST_HELD:
            queued = self.queue.popleft()
            try:
                delivery = _MemoryDelivery(self, queued, key=str(next(self._keys)))
            except UnreadableMessage as why:
                self._logger.warning("Dead-lettering a message: %s", why)
                self._scheduler.on_message(Outgoing(Stream.DEAD_LETTER, "", queued.body))
            else:
                self._held += 1
                self._receive(delivery)


class _MemoryDelivery(Delivery):
    def __init__(self, transport: MemoryTransport, queued: Queued, key: str) -> None:
        super().__init__(read_job(queued.body, queued.headers), queued.body, queued.headers)
        self.identity = Identity(key, queued.is_redelivered)
        self._transport = transport
        self._queued = queued

    async def ack(self) -> None:
        self._transport.settle(self, None)

    async def requeue(self) -> None:
        self._transport.settle(self, self._queued._replace(is_redelivered=True))

    async def hand_back(self) -> None:
        self._transport.settle(self, self._queued)

    async def hold(self, headers: Headers) -> None:
        held = self._queued._replace(headers={**self._queued.headers, **headers})
        self._transport.settle(self, held)

    async def publish_retry(self, headers: Headers) -> None:
        inherited = self._queued.headers.items()
        renewed = {name: value for name, value in inherited if name not in HEADERS_OF_ONE_ATTEMPT}
        renewed |= {name: value for name, value in headers.items() if name != NOT_BEFORE_HEADER}
        if due_at := read_not_before(headers):
            is_deferred = headers[RETRY_COUNT_HEADER] == self.message.retry_count
            if longest := self._transport.longest_wait(is_deferred=is_deferred):
                renewed[NOT_BEFORE_HEADER] = str(round(1000 * min(due_at, time.time() + longest)))
        self._transport.enqueue(Queued(self.body, renewed))
