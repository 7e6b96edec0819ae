"""Writes to Redis: the claims, the other records, the cancels heard, and the live instances."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from itertools import islice
from math import ceil, inf
from typing import Any

from redis.exceptions import ReadOnlyError, ResponseError

from milvaion_worker.errors import ConfigurationError
from milvaion_worker.options import seconds
from milvaion_worker.runtime.claims.client import Request
from milvaion_worker.runtime.claims.commands import Commands, reason_for
from milvaion_worker.runtime.claims.fleet import Fleet
from milvaion_worker.runtime.claims.lapses import grace_period
from milvaion_worker.runtime.context import WorkerContext
from milvaion_worker.runtime.records.client import Call, Reply
from milvaion_worker.runtime.telemetry.connection_events import WITHOUT_COORDINATION

_ANSWER_TIMEOUT = 2.0
_LARGEST_BATCH = 500


class LeaseStore:
    def __init__(
        self, context: WorkerContext, fleet: Fleet, renew_claims: Callable[[], None]
    ) -> None:
        self._context = context
        self._claims = context.claims
        self._records = context.records
        self._fleet = fleet
        self._renew_claims = renew_claims
        self._commands: Commands | None = None
        self._lease_ms = round(seconds(context.app.options.claim_timeout) * 1000)
        self._has_work, self._is_idle = asyncio.Event(), asyncio.Event()
        self._claims.on_work = self._records.on_work = self._has_work.set
        self._is_refused = False
        self._refused_kinds: set[str] = set()
        self._has_left = False
        self._is_first_connection = True
        self._grace_ends_at = -inf

    async def work(self, commands: Commands, on_connected: Callable[[], None]) -> None:
        """Call this for each new connection.

        It returns when a read-only server takes writes again, since that means a failover, after
        which the caller has to read the saved cancels anew.
        """
        self._commands = commands
        has_resumed = was_read_only = False
        while True:
            try:
                await self._join_fleet(commands)
                if was_read_only:
                    return
                if not has_resumed:
                    self._resume()
                    has_resumed = True
                on_connected()
                await self._send_for_one_round(commands)
            except ResponseError as refusal:
                has_resumed, was_read_only = False, isinstance(refusal, ReadOnlyError)
                self._on_refusal(refusal)
                on_connected()
                # After a failover, the same address may lead to a server that takes writes.
                await self._call(commands.disconnect)
                await asyncio.sleep(self._context.pauses.interval)

    def mark_unavailable(self) -> None:
        self._is_first_connection = False
        self._context.limiter.close()
        self._claims.fail_all()
        self._records.fail_all()
        self._fleet.note_failed_renewal()
        self._is_idle.set()

    async def leave(self) -> None:
        self._has_left = True
        if self._claims.is_available and self._has_unsent:
            self._is_idle.clear()
            await self._is_idle.wait()
        if self._commands and self._claims.is_available:
            with suppress(ResponseError, OSError, ConfigurationError):
                await self._commands.leave_fleet(self._fleet.own_entry)

    @property
    def _has_unsent(self) -> bool:
        return bool(self._claims.requests or self._claims.unsaved_cancels or self._records.requests)

    async def _join_fleet(self, commands: Commands) -> None:
        if not self._has_left:
            join = partial(commands.join_fleet, self._fleet.own_entry, self._lease_ms)
            self._fleet.update(await self._call(join))

    def _resume(self) -> None:
        """Redis may have lost claims, or let them lapse. Each owner now writes its own again."""
        if not self._is_first_connection:
            grace = grace_period(self._lease_ms / 1000)
            self._grace_ends_at = asyncio.get_running_loop().time() + grace
            self._context.limiter.close()
        self._is_first_connection = False
        self._claims.is_available = self._records.is_available = True
        self._renew_claims()
        self._context.limiter.open()

    async def _send_for_one_round(self, commands: Commands) -> None:
        loop = asyncio.get_running_loop()
        ends_at = loop.time() + self._context.pauses.interval
        while loop.time() < ends_at:
            with suppress(TimeoutError):
                async with asyncio.timeout_at(ends_at):
                    await self._has_work.wait()
            await self._send_batch(commands)

    async def _send_batch(self, commands: Commands) -> None:
        claims = self._claims
        if calls := [request.call for request in self._records.requests[:_LARGEST_BATCH]]:
            self._records.answer(await self._apply_to_records(commands, calls))
        if batch := claims.requests[:_LARGEST_BATCH]:
            claims.answer(await self._apply_to_claims(commands, batch))
            self._is_refused = False
        if cancels := list(islice(claims.unsaved_cancels, _LARGEST_BATCH)):
            await self._call(partial(commands.save_cancels, cancels))
            for occurrence_id in cancels:
                claims.unsaved_cancels.discard(occurrence_id)
        if not self._has_unsent:
            self._has_work.clear()
            self._is_idle.set()

    async def _apply_to_claims(self, commands: Commands, batch: list[Request]) -> list[Any]:
        """During the grace period, a message that looks free is answered as taken.

        Its owner may be running it, and not yet have found the new master.
        """
        grace_ms = (self._grace_ends_at - asyncio.get_running_loop().time()) * 1000
        if grace_ms > 0:
            batch = [each._replace(verb="check") if each.verb == "take" else each for each in batch]
        caller = self._context.instance.instance_id
        replies = await self._call(partial(commands.apply_to_claims, caller, self._lease_ms, batch))
        return [
            ["taken", ceil(grace_ms), 0, 0] if grace_ms > 0 and reply[0] == "free" else reply
            for reply in replies
        ]

    async def _apply_to_records(self, commands: Commands, calls: list[Call]) -> list[Reply | None]:
        caller = self._context.instance.instance_id
        replies = await self._call(partial(commands.apply_to_records, caller, calls))
        for call, reply in zip(calls, replies, strict=False):
            if isinstance(reply, str) and call.kind not in self._refused_kinds:
                self._refused_kinds.add(call.kind)
                text = "Redis refuses a change to the keys %s%s:* (%s)."
                self._context.logger.warning(text, commands.prefix, call.kind, reason_for(reply))
        return [None if isinstance(reply, str) else reply for reply in replies]

    async def _call(self, command: Callable[[], Awaitable[Any]]) -> Any:
        """A timeout that a pause of the worker caused is retried.

        Counting it as an outage would make attempts trust their expired claims.
        """
        while True:
            caught_up_at = self._context.pauses.check()
            try:
                async with asyncio.timeout(_ANSWER_TIMEOUT):
                    return await command()
            except TimeoutError:
                if self._context.pauses.check() == caught_up_at:
                    raise

    def _on_refusal(self, refusal: ResponseError) -> None:
        self.mark_unavailable()
        if not self._is_refused:
            self._is_refused = True
            self._context.logger.warning(
                "Redis refuses writes (%s). Until it takes them, %s",
                reason_for(refusal),
                WITHOUT_COORDINATION,
            )
