"""Syncs the app's schedules in the background. Whatever the API does, jobs go on."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from milvaion_worker.errors import AuthenticationError, ConfigurationError, RefusedError
from milvaion_worker.jobs.registration.app import App
from milvaion_worker.options.client import ClientOptions
from milvaion_worker.options.worker import client_options_of
from milvaion_worker.transports.interface import Logger

_FIRST_PAUSE = 0.25
_LONGEST_PAUSE = 60.0
_TIME_TO_REGISTER = 15.0
"""Milvaion refuses a worker's definitions until its registration has come through the broker."""


async def sync_schedules(app: App, logger: Logger) -> None:
    if options := client_options_of(app.options):
        await _sync_until_done(app, options, logger)
    elif app.schedules:
        logger.warning(
            "%d schedule(s) are declared, and this instance cannot tell Milvaion of them. "
            "Set api_url (MILVAION_API_URL) and api_key (MILVAION_API_KEY).",
            len(app.schedules),
        )


async def _sync_until_done(app: App, options: ClientOptions, logger: Logger) -> None:
    pause, began, told = _FIRST_PAUSE, time.monotonic(), ""
    sync_once: Callable[[], Awaitable[None]] | None = None
    while True:
        try:
            if sync_once is None:
                sync_once = await asyncio.to_thread(_prepare, app, options, logger)
            await sync_once()
        except (AuthenticationError, ConfigurationError) as error:
            logger.error("Cannot sync the schedules: %s", error)
            return
        except Exception as error:
            may_be_early = time.monotonic() - began < _TIME_TO_REGISTER
            if str(error) != told and not (may_be_early and isinstance(error, RefusedError)):
                told = str(error)
                logger.warning("The schedules are not synced yet, so it will try again: %s", told)
        else:
            logger.info("Milvaion has this app's jobs and its %d schedule(s)", len(app.schedules))
            return
        await asyncio.sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE)


def _prepare(app: App, options: ClientOptions, logger: Logger) -> Callable[[], Awaitable[None]]:
    """Off the event loop, since loading httpx and the CA certificates takes a while."""
    from milvaion_worker.client.rest.api import Api
    from milvaion_worker.client.rest.http_pool import AsyncHttpPool
    from milvaion_worker.client.rest.sync import Sync

    pool = AsyncHttpPool()
    sync = Sync(Api(options, pool, logger.warning), app)

    async def sync_once() -> None:
        try:
            await sync.run(lambda change: logger.info("Synced: %s", change))
        finally:
            await pool.close()

    return sync_once
