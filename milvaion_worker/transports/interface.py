"""What the supervisor needs from a broker."""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from enum import Enum, auto
from typing import Any, NamedTuple, Protocol

from milvaion_worker.protocol.incoming import JobMessage, header_text
from milvaion_worker.protocol.outgoing import Headers, Outgoing
from milvaion_worker.transports.connection_monitor import ConnectionMonitor

Logger = logging.LoggerAdapter[logging.Logger]

MOST_HELD = 1000
"""Deliveries that an instance holds without running them, before it takes no more."""


class Stage(Enum):
    """What a delivery is doing, from which its transport works out how many more to take."""

    WAITING = auto()
    """It waits for a slot."""
    PARKED = auto()
    """It waits until it is due, or until another run of the same message has ended."""
    LIMITED = auto()
    """It waits for a place in a rate limit or a concurrency limit."""
    RUNNING = auto()
    REPORTING = auto()
    """It has run, and its slot is free again."""
    HELD = auto()
    """It has run, and a part of its report has to wait."""


class Identity(NamedTuple):
    """Which message a delivery is, and whether it may have been delivered before."""

    key: str
    """The same for each delivery of one message, and different for its retry."""
    is_redelivered: bool = False
    """The job may have run before."""
    may_be_duplicate: bool = False
    """The same message may be running, or may have finished, here or on another instance."""
    has_hopped: bool = False
    """A hop may have left a second copy, which is due at the same time and has not run before."""
    handed_over_at: float = 0.0
    """The Unix time at which the broker took the message from an instance that may still run it."""
    key_reused_until: float = 0.0
    """A workflow step that fails before this Unix time may come again under its first key."""
    is_later_attempt: bool = False
    """A retry or a deferred job, whose own key is never used again."""


class Delivery(ABC):
    """One message, held until exactly one of `ack`, `requeue`, `hand_back` and `hold` ends it."""

    identity: Identity

    def __init__(self, message: JobMessage, body: bytes, headers: Mapping[str, object]) -> None:
        self.message = message
        self.body = body
        self.headers = {name: header_text(value) for name, value in headers.items()}
        self.is_recalled = False
        """The message should go back rather than wait any longer. A running job runs on."""
        self.is_lost = False
        """The broker has taken the message back and will deliver it again, whatever we do."""
        self.on_event: Callable[[], None] | None = None

    def recall(self) -> None:
        if not self.is_recalled:
            self.is_recalled = True
            self._notify()

    def lose(self) -> None:
        self.is_lost = self.is_recalled = True
        self._notify()

    def _notify(self) -> None:
        if self.on_event:  # Not at once, since the transport may be looping over its deliveries.
            asyncio.get_running_loop().call_soon(self.on_event)

    @abstractmethod
    async def ack(self) -> None:
        """Remove the message from the broker."""

    @abstractmethod
    async def requeue(self) -> None:
        """Return a message whose job was interrupted."""

    @abstractmethod
    async def hand_back(self) -> None:
        """Return a message whose job has not started, without counting a delivery.

        A message that is not due goes on waiting in the broker.
        """

    @abstractmethod
    async def hold(self, headers: Headers) -> None:
        """Like `hand_back`, but adds these headers. The message keeps its identity's key."""

    @abstractmethod
    async def publish_retry(self, headers: Headers) -> None:
        """Publish the job's next attempt, and return once the broker has confirmed that."""


Receive = Callable[[Delivery], None]


class Transport(Protocol):
    connection: ConnectionMonitor
    max_message_bytes: int
    is_scheduler_remote: bool
    """Milvaion takes a moment to save a status, while the embedded scheduler saves it at once."""

    @property
    def holds_retries(self) -> bool:
        """Whether a retry has to wait in the worker, and is published only when it is due."""

    async def serve(self) -> None:
        """Stay connected until cancelled. Raises if the set-up is wrong at the start."""

    def start_receiving(self, receive: Receive, on_acks_in_doubt: Callable[[], None]) -> None:
        """Acks are in doubt when the broker is slow to record them, although it can be reached."""

    def note_stage(self, delivery: Any, stage: Stage) -> None:
        """Called whenever the stage of one of its deliveries changes."""

    def request_turn(self, delivery: Any) -> asyncio.Future[None] | None:
        """What to wait for before asking for a slot, if the broker has an order to keep."""

    async def stop_receiving(self) -> None:
        """Return once the broker sends no more."""

    def suspend(self) -> None:
        """Take no jobs until `resume`, and leave those that have not started to other instances."""

    def resume(self) -> None: ...

    def why_not_receiving(self) -> str:
        """What keeps jobs from arriving although the broker answers. Empty if nothing does."""

    async def is_empty(self) -> bool:
        """Whether the broker is known to have no job left for this instance."""

    async def count_delayed(self) -> int | None:
        """How many jobs of the whole fleet are in a hop. `None` if the broker does not tell."""

    def send(self, message: Outgoing) -> asyncio.Future[bool]:
        """Publish in the order of the calls. The future says whether the broker confirmed.

        It waits through any outage, unless the message is perishable. Cancelling the future
        withdraws a status that has not left the instance yet.
        """

    async def close(self) -> None:
        """Leave in good order. `serve` is cancelled next, also if this takes too long."""
