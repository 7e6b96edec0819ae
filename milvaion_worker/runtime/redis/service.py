"""All that an instance does with Redis. Jobs run without it."""

from collections.abc import Callable
from functools import partial

from milvaion_worker.options.kinds import without_login
from milvaion_worker.protocol import names
from milvaion_worker.runtime.attempt.registry import Attempts
from milvaion_worker.runtime.claims.commands import Commands
from milvaion_worker.runtime.claims.fleet import Fleet
from milvaion_worker.runtime.claims.lease_store import LeaseStore
from milvaion_worker.runtime.context import WorkerContext
from milvaion_worker.runtime.records.script import read_announcement
from milvaion_worker.runtime.redis.cancel_backlog import CancelBacklog
from milvaion_worker.runtime.redis.listener import ChannelListener
from milvaion_worker.runtime.redis.locator import Locator
from milvaion_worker.runtime.redis.master import Master
from milvaion_worker.runtime.redis.saved_cancels import SavedCancels
from milvaion_worker.transports.connection_monitor import ConnectionMonitor, Session
from milvaion_worker.transports.tasks import race


class RedisService:
    def __init__(self, url: str, context: WorkerContext, attempts: Attempts, fleet: Fleet) -> None:
        self.connection = ConnectionMonitor("Redis", without_login(url))
        self._context = context
        self._options = options = context.app.options
        self._locator = Locator(url, self._options)
        self._backlog = CancelBacklog(attempts.cancel)
        channel = names.cancellation_channel(options.redis_key_prefix)
        self._cancels = ChannelListener(self._locator, channel, self._backlog.add)
        channel = names.announcement_channel(options.redis_key_prefix, options.worker_id)
        self._announcements = ChannelListener(self._locator, channel, self._on_announcements)
        self._lease_store = LeaseStore(context, fleet, attempts.renew_claims)
        self._saved_cancels = SavedCancels(context, attempts)

    async def serve(self) -> None:
        sessions: list[Session] = [self._cancels.session, self._backlog.session]
        if self._options.coordination:
            sessions.append(self._coordinate)
        if self._context.app.limits:
            sessions.append(self._listen_for_free_places)
        try:
            await self.connection.maintain(*sessions)
        finally:
            await self._locator.aclose()

    async def leave(self) -> None:
        await self._backlog.apply_all()
        await self._lease_store.leave()

    async def _listen_for_free_places(self, on_connected: Callable[[], None]) -> None:
        def on_subscribed() -> None:
            self._context.limiter.wake_all()  # An announcement may have been missed.
            on_connected()

        await self._announcements.session(on_subscribed)

    def _on_announcements(self, messages: list[bytes]) -> None:
        for caller, record in set(map(read_announcement, messages)):
            if caller != self._context.instance.instance_id:
                self._context.limiter.wake(record)

    async def _coordinate(self, on_connected: Callable[[], None]) -> None:
        try:
            await self._locator.follow_master(partial(self._coordinate_on, on_connected))
        finally:
            self._lease_store.mark_unavailable()

    async def _coordinate_on(self, on_connected: Callable[[], None], master: Master) -> None:
        """Leases and cancels share a connection, so lost cancels go to the server lacking them."""
        commands = Commands(master, self._options)
        unready = {"leases", "cancels"}

        def on_ready(part: str) -> None:
            unready.discard(part)
            if not unready:
                on_connected()

        await race(
            self._lease_store.work(commands, partial(on_ready, "leases")),
            self._saved_cancels.follow(commands, partial(on_ready, "cancels")),
        )
