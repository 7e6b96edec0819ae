"""Reads the cancels that other instances have heard, since Redis does not replay a channel."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from itertools import islice
from typing import NoReturn

from redis.exceptions import ResponseError

from milvaion_worker.runtime.attempt.registry import Attempts
from milvaion_worker.runtime.bounded_set import BoundedSet
from milvaion_worker.runtime.claims.client import MOST_CANCELS
from milvaion_worker.runtime.claims.commands import CANCELS_PER_PAGE, Commands
from milvaion_worker.runtime.context import WorkerContext

_READ_INTERVAL = 1.0


class SavedCancels:
    """Reads have no deadline, since the lease store shares the connection and notices silence."""

    def __init__(self, context: WorkerContext, attempts: Attempts) -> None:
        self._claims = context.claims
        self._attempts = attempts
        self._read_up_to = 0.0
        """The score of the last cancel that was read on this connection."""
        self._highest_score = 0.0

    async def follow(self, commands: Commands, on_read: Callable[[], None]) -> NoReturn:
        """Call this for each new connection, since it may lead to a server with other data."""
        read = self._reconcile
        while True:
            with suppress(ResponseError):  # The lease store warns of refusals.
                await read(commands)
                read = self._read_new
            on_read()
            await asyncio.sleep(_READ_INTERVAL)

    async def _read_new(self, commands: Commands) -> None:
        async for page in self._read_pages(commands):
            for occurrence_id in page:
                self._attempts.cancel(occurrence_id, is_saved=True)

    async def _reconcile(self, commands: Commands) -> None:
        """Read all saved cancels, and save again those that Redis has lost."""
        known, saved = self._claims.cancelled.copy(), BoundedSet(MOST_CANCELS)
        self._read_up_to, seen_before = 0.0, self._highest_score
        async for page in self._read_pages(commands):
            # An old cancel may have left the instance's full set, and would displace a newer one.
            is_forgotten = known.is_full and self._read_up_to <= seen_before
            for occurrence_id in page:
                if known:
                    saved.add(occurrence_id)
                if not is_forgotten:
                    self._attempts.cancel(occurrence_id, is_saved=True)
        remaining = iter(known)
        while some := list(islice(remaining, CANCELS_PER_PAGE)):
            self._claims.restore_cancels(saved, among=some)
            await asyncio.sleep(0)

    async def _read_pages(self, commands: Commands) -> AsyncIterator[list[str]]:
        while True:
            page, self._read_up_to = await commands.read_cancels(after=self._read_up_to)
            self._highest_score = max(self._highest_score, self._read_up_to)
            yield page
            if len(page) < CANCELS_PER_PAGE:
                return
