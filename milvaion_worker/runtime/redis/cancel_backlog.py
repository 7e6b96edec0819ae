"""Buffers the cancels that arrive, so that applying them never delays reading from Redis."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable
from typing import NoReturn

from milvaion_worker.protocol.incoming import read_cancellation
from milvaion_worker.runtime.claims.client import MOST_CANCELS

_CANCELS_PER_TURN = 50
"""In each turn of the event loop, a subscription can read about ten times as many."""


class CancelBacklog:
    def __init__(self, cancel: Callable[[str], None]) -> None:
        self._cancel = cancel
        self._messages: OrderedDict[bytes, None] = OrderedDict()
        """The copies of a message that come from several servers share one entry."""
        self._has_work = asyncio.Event()

    def add(self, messages: list[bytes]) -> None:
        self._messages.update(dict.fromkeys(messages))
        self._apply(len(self._messages) - MOST_CANCELS)
        self._has_work.set()

    async def session(self, on_connected: Callable[[], None]) -> NoReturn:
        """The backlog needs no connection. It is a session so that it restarts after a bug."""
        on_connected()
        while True:
            await self.apply_all()
            self._has_work.clear()
            await self._has_work.wait()

    async def apply_all(self) -> None:
        while self._messages:
            self._apply(min(len(self._messages), _CANCELS_PER_TURN))
            await asyncio.sleep(0)
        self._messages.clear()  # Only this frees the table that a flood has grown.

    def _apply(self, count: int) -> None:
        for _ in range(count):
            message = self._messages.popitem(last=False)[0]
            if occurrence_id := read_cancellation(message):
                self._cancel(occurrence_id)
