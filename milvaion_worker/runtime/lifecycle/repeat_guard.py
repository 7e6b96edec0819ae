"""Keeps a restart of an older Milvaion from repeating what has fired. No job waits for this."""

import asyncio
from typing import NoReturn

from milvaion_worker.client.rest import repeats
from milvaion_worker.client.rest.definitions import Definitions
from milvaion_worker.errors import (
    ClientError,
    ConfigurationError,
    NotFoundError,
    OutcomeUnknownError,
    UnavailableError,
)
from milvaion_worker.protocol.incoming import JobMessage
from milvaion_worker.runtime.lifecycle.api_access import ApiAccess
from milvaion_worker.transports.interface import Logger

_FIRST_PAUSE = 0.25
_LONGEST_PAUSE = 30.0


class RepeatGuard:
    def __init__(self, worker_id: str, access: ApiAccess | None, logger: Logger) -> None:
        self._definitions = ours = Definitions(worker_id)
        self._prefixes = ours.prefix("delayed"), ours.prefix("schedule")
        self._access = access
        self._logger = logger
        self._pending: asyncio.Queue[tuple[str, float]] = asyncio.Queue()
        """Job ids, each with the pause that follows if its next try fails."""
        self._unfinished: set[str] = set()
        """The jobs that are pending, or that wait for another try."""
        self._has_warned = False

    def on_delivery(self, message: JobMessage) -> None:
        job = message.job
        # A server that has time zones repeats nothing, and names the zone in each message.
        if "timeZoneId" in job or message.retry_count or message.not_before:
            return
        is_ours = job.display_name.startswith(self._prefixes)
        if is_ours and not repeats.fires_again_at_once(job.get("cronExpression")):
            self._add(job.id)

    async def catch_up(self) -> None:
        """Look after what fired under an earlier release, or just before an instance died."""
        while self._access:
            try:
                async for job_id in repeats.find_fired(await self._access.api(), self._definitions):
                    self._add(job_id)
            except UnavailableError:
                await asyncio.sleep(_LONGEST_PAUSE)
                continue
            except (ClientError, ConfigurationError):
                pass  # The sync meets the same error, and logs it.
            return

    async def run(self) -> NoReturn:
        while True:
            job_id, pause = await self._pending.get()
            self._unfinished.discard(job_id)  # From now on, a new run needs a try of its own.
            try:
                if not await self._prevent(job_id) and job_id not in self._unfinished:
                    self._unfinished.add(job_id)
                    again = job_id, min(2 * pause, _LONGEST_PAUSE)
                    asyncio.get_running_loop().call_later(pause, self._pending.put_nowait, again)
            finally:
                self._pending.task_done()

    async def wait_until_idle(self) -> None:
        """Until each job has had one try."""
        await self._pending.join()

    def _add(self, job_id: str) -> None:
        if job_id not in self._unfinished:
            self._unfinished.add(job_id)
            self._pending.put_nowait((job_id, _FIRST_PAUSE))

    async def _prevent(self, job_id: str) -> bool:
        """Returns `False` if another try may help."""
        if not self._access:
            self._warn("It has no api_url (MILVAION_API_URL).")
            return True
        try:
            return await repeats.prevent(await self._access.api(), self._definitions, job_id)
        except (UnavailableError, OutcomeUnknownError, NotFoundError):
            return False
        except (ClientError, ConfigurationError) as error:
            self._warn(str(error))
            return True

    def _warn(self, cause: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            self._logger.warning(
                "When this Milvaion server restarts, it may run finished delayed dispatches again "
                "and fire each schedule off its time, and this instance cannot prevent that. %s "
                "Give the worker credentials with ScheduledJobManagement's List, Detail and "
                "Update, or set MilvaionConfig:JobDispatcher:EnableStartupRecovery=false on the "
                "server.",
                cause,
            )
