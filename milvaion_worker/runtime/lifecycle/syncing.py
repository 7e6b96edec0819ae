"""Syncs the app's schedules and workflows in the background. Whatever the API does, jobs go on."""

import asyncio
import time
from collections.abc import Awaitable, Callable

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
    if not access:
        _warn_of_no_api(len(app.schedules), "schedule", logger)
        return

    async def sync_once() -> None:
        api = await access.api()
        from milvaion_worker.client.rest.sync import Sync  # It imports httpx, which is loaded now.

        await Sync(api, app).run(lambda change: logger.info("Synced: %s", change))

    if await _keep_trying(sync_once, "schedules", logger):
        logger.info("Milvaion has this app's jobs and its %d schedule(s)", len(app.schedules))


async def sync_workflows(app: App, access: ApiAccess | None, logger: Logger) -> None:
    """An app without workflows asks nothing of them, so it needs no permission for them."""
    if not (access and app.workflows):
        _warn_of_no_api(len(app.workflows), "workflow", logger)
        return
    sync = None

    async def sync_once() -> None:
        nonlocal sync
        api = await access.api()
        from milvaion_worker.client.rest.workflows.sync import WorkflowSync

        sync = sync or WorkflowSync(api, app)
        await sync.run(lambda change: logger.info("Synced: %s", change))

    if await _keep_trying(sync_once, "workflows", logger):
        logger.info("Milvaion has this app's %d workflow(s)", len(app.workflows))


def _warn_of_no_api(count: int, kind: str, logger: Logger) -> None:
    if count:
        logger.warning(
            "%d %s(s) are declared, and this instance cannot tell Milvaion of them. "
            "Set api_url (MILVAION_API_URL) and api_key (MILVAION_API_KEY).",
            count,
            kind,
        )


async def _keep_trying(sync_once: Callable[[], Awaitable[None]], what: str, logger: Logger) -> bool:
    """`False` if no later try could succeed."""
    pause, began, logged = _FIRST_PAUSE, time.monotonic(), ""
    while True:
        try:
            await sync_once()
        except Exception as error:
            is_transient = isinstance(error, UnavailableError)  # A lockout of the user is too.
            if isinstance(error, AuthenticationError | ConfigurationError) and not is_transient:
                logger.error("Cannot sync the %s: %s", what, error)
                return False
            may_be_early = time.monotonic() - began < _TIME_TO_REGISTER
            if str(error) != logged and not (may_be_early and isinstance(error, RefusedError)):
                logged = str(error)
                logger.warning("The %s are not synced yet, so it will try again: %s", what, logged)
            pause = min(pause, getattr(error, "longest_pause", _LONGEST_PAUSE))
        else:
            return True
        await asyncio.sleep(pause)
        pause *= 2
