"""What the supervisor needs from a broker."""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from enum import Enum, auto
from typing import Protocol

from milvaion_worker.protocol.incoming import JobMessage, header_text
from milvaion_worker.protocol.outgoing import Headers, Outgoing
from milvaion_worker.transports.connection_monitor import ConnectionMonitor

Logger = logging.LoggerAdapter[logging.Logger]

MOST_HELD = 1000
"""Deliveries that an instance holds without running them, before it takes no more."""


class Stage(Enum):
    """What a delivery is doing, from which its transport works out how many more to take."""

    WAITING = auto()
    """For a slot."""
    PARKED = auto()
    """For its time to come, or for another run of the same message to end."""
    RUNNING = auto()
    REPORTING = auto()
    """It has run, and its slot is free again."""


class Delivery(ABC):
    """One message, held until exactly one of `ack`, `requeue` and `hand_back` settles it.

    The broker can take it back at any time. Settling it then does nothing, and it comes again.
    """

    key: str
    """The same for each delivery of one message, and different for its retry."""
    key_is_reused_until = 0.0
    """A workflow step that fails before this Unix time may come again under its first key."""
    is_later_attempt = False
    """A retry or a deferred job, whose own key is never used again."""
    is_redelivered = False
    """It may have run before."""
    may_have_twin = False
    """The same message may be running, or may have finished, here or on another instance."""
    changed_hands_at = 0.0
    """The Unix time at which the broker took it from an instance that may be running it."""

    def __init__(self, message: JobMessage, body: bytes, headers: Mapping[str, object]) -> None:
        self.message = message
        self.body = body
        self.headers = {name: header_text(value) for name, value in headers.items()}
        self.stage = Stage.WAITING
        self.is_lost = False
        """The broker has taken it back."""
        self.recalled: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        """Done once it should be given up rather than wait any longer. A running job runs on."""
        self.on_ack_in_doubt: Callable[[], None] = lambda: None
        """Called if the broker is slow to record the ack, although it can be reached."""

    def enter(self, stage: Stage) -> None:
        self.stage = stage

    def turn(self) -> asyncio.Future[None] | None:
        """What to wait for before asking for a slot, if the broker has an order to keep."""
        return None

    def recall(self) -> None:
        if not self.recalled.done():
            self.recalled.set_result(None)

    def lose(self) -> None:
        self.is_lost = True
        self.recall()

    @abstractmethod
    async def ack(self) -> None:
        """Remove it from the broker."""

    @abstractmethod
    async def requeue(self) -> None:
        """Return one that was interrupted."""

    @abstractmethod
    async def hand_back(self) -> None:
        """Return one that has not started, at no cost to it."""

    @abstractmethod
    async def publish_retry(self, headers: Headers) -> None:
        """Publish its next attempt, and return once the broker has confirmed that."""


class Transport(Protocol):
    connection: ConnectionMonitor
    max_message_bytes: int
    holds_retries: bool
    """Whether a retry waits in the worker, and is published only when it is due."""

    async def serve(self) -> None:
        """Stay connected until cancelled. Raises if the set-up is wrong at the start."""

    def start_receiving(self, receive: Callable[[Delivery], None]) -> None: ...

    async def stop_receiving(self) -> None:
        """Return once the broker sends no more."""

    def suspend(self) -> None:
        """Take no jobs until `resume`, and leave those that have not started to other instances."""

    def resume(self) -> None: ...

    def why_not_receiving(self) -> str:
        """What keeps jobs from arriving although the broker answers. Empty if nothing does."""

    async def is_empty(self) -> bool:
        """Whether the broker is known to have no job left for this instance."""

    def send(self, message: Outgoing) -> asyncio.Future[bool]:
        """Publish in the order of the calls. The future says whether the broker confirmed.

        It waits through any outage, unless the message is perishable.
        """

    async def close(self) -> None:
        """Leave in good order. `serve` is cancelled next, also if this takes too long."""
