"""All that an instance does with Redis. Jobs run without it."""

from milvaion_worker.options.kinds import without_login
from milvaion_worker.runtime.attempts import Attempts
from milvaion_worker.runtime.cancellation import CancellationListener
from milvaion_worker.runtime.coordination.fleet import Fleet
from milvaion_worker.runtime.coordination.link import CoordinationLink
from milvaion_worker.runtime.workshop import Workshop
from milvaion_worker.transports.reachability import Reachability, Session


class RedisService:
    def __init__(self, url: str, shop: Workshop, attempts: Attempts, fleet: Fleet) -> None:
        options = shop.app.options
        self.reachability = Reachability("Redis", without_login(url))
        listener = CancellationListener(url, options.redis_key_prefix, attempts.cancel)
        self._sessions: list[Session] = [listener.session]
        self._link = None
        if options.coordination:
            instance_id = shop.instance.instance_id
            self._link = CoordinationLink(
                url, options, instance_id, shop.claims, fleet, shop.console
            )
            self._sessions.append(self._link.session)

    async def serve(self) -> None:
        await self.reachability.maintain(*self._sessions)

    async def leave(self) -> None:
        if self._link:
            await self._link.leave()
