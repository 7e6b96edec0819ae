"""All that an instance does with Redis. Jobs run without it."""

from milvaion_worker.options.kinds import without_login
from milvaion_worker.runtime.attempt.registry import Attempts
from milvaion_worker.runtime.claims.fleet import Fleet
from milvaion_worker.runtime.claims.lease_store import LeaseStore
from milvaion_worker.runtime.context import WorkerContext
from milvaion_worker.runtime.redis.cancellation import CancellationListener
from milvaion_worker.runtime.redis.saved_cancels import SavedCancels
from milvaion_worker.transports.connection_monitor import ConnectionMonitor, Session


class RedisService:
    def __init__(self, url: str, context: WorkerContext, attempts: Attempts, fleet: Fleet) -> None:
        self.connection = ConnectionMonitor("Redis", without_login(url))
        options = context.app.options
        saved = SavedCancels(context, attempts) if options.coordination else None
        listener = CancellationListener(url, options, attempts.cancel, saved)
        self._sessions: list[Session] = [listener.session]
        self._lease_store = None
        if options.coordination:
            self._lease_store = LeaseStore(url, context, fleet, attempts.renew_claims)
            self._sessions.append(self._lease_store.session)

    async def serve(self) -> None:
        await self.connection.maintain(*self._sessions)

    async def leave(self) -> None:
        if self._lease_store:
            await self._lease_store.leave()
