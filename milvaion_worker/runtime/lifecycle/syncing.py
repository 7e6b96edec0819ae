"""Syncs the app's schedules in the background. Whatever the API does, jobs go on."""

import asyncio
import time

from milvaion_worker.errors import (
    AuthenticationError,
    ConfigurationError,
    RefusedError,
    UnavailableError,
)
from milvaion_worker.jobs.registration.app import App
from milvaion_worker.runtime.lifecycle.api_access import ApiAccess
from milvaion_worker.transports.interface import Logger

_FIRST_PAUSE = 0.25
_LONGEST_PAUSE = 60.0
_TIME_TO_REGISTER = 15.0
"""Milvaion refuses a worker's definitions until its registration has come through the broker."""


async def sync_schedules(app: App, access: ApiAccess | None, logger: Logger) -> None:
    if access:
        await _sync_until_done(app, access, logger)
    elif app.schedules:
        logger.warning(
            "%d schedule(s) are declared, and this instance cannot tell Milvaion of them. "
            "Set api_url (MILVAION_API_URL) and api_key (MILVAION_API_KEY).",
            len(app.schedules),
        )


async def _sync_until_done(app: App, access: ApiAccess, logger: Logger) -> None:
    pause, began, told = _FIRST_PAUSE, time.monotonic(), ""
    while True:
        try:
            await _sync_once(app, access, logger)
        except Exception as error:
            is_transient = isinstance(error, UnavailableError)  # A lockout of the user is too.
            if isinstance(error, AuthenticationError | ConfigurationError) and not is_transient:
                logger.error("Cannot sync the schedules: %s", error)
                return
            may_be_early = time.monotonic() - began < _TIME_TO_REGISTER
            if str(error) != told and not (may_be_early and isinstance(error, RefusedError)):
                told = str(error)
                logger.warning("The schedules are not synced yet, so it will try again: %s", told)
        else:
            logger.info("Milvaion has this app's jobs and its %d schedule(s)", len(app.schedules))
            return
        await asyncio.sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE)


async def _sync_once(app: App, access: ApiAccess, logger: Logger) -> None:
    api = await access.api()
    from milvaion_worker.client.rest.sync import Sync  # It imports httpx, which is loaded now.

    await Sync(api, app).run(lambda change: logger.info("Synced: %s", change))
