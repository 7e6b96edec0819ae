"""Moves a workflow's cron to its current version, so that two versions never keep firing."""

from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from typing import NamedTuple

from milvaion_worker.client.rest.api import Api
from milvaion_worker.client.rest.changes import Change
from milvaion_worker.client.rest.shapes import WorkflowDetails
from milvaion_worker.client.rest.workflows.api import WorkflowIsBusy
from milvaion_worker.client.rest.workflows.versions import Version, Versions
from milvaion_worker.errors import RefusedError
from milvaion_worker.protocol.text import parse_time

_CRON_LOOKBACK = 15.0
"""A new cron also fires for a time in the last two passes of the engine, which take 10 s."""


class CronIsWaiting(RefusedError):
    """A server from before July 2026 moves a cron only between runs."""

    longest_pause = 3.0
    """Before the next try, since the gaps between runs may be short."""


class CronUpdate(NamedTuple):
    version: Version
    cron: str | None

    @property
    def change(self) -> Change:
        return Change("update", self.version.title, f"cron {self.cron}" if self.cron else "no cron")


class CronHandover:
    """For the replica that declares the graph with this `digest` and this `cron`."""

    def __init__(
        self,
        api: Api,
        digest: str,
        cron: str | None,
        list_versions: Callable[[], Awaitable[Versions]],
    ) -> None:
        self._api = api
        self._digest = digest
        self._cron = cron
        self._list_versions = list_versions

    def plan(self, versions: Versions) -> list[CronUpdate]:
        """The others lose theirs first. After a later deploy, only our own is ours to remove."""
        current = versions.current
        others = [CronUpdate(each, None) for each in versions.all if each is not current]
        if current and current.digest == self._digest:
            updates = [*others, CronUpdate(current, self._cron)]
        else:
            updates = [update for update in others if update.version.digest == self._digest]
        return [
            update
            for update in updates
            if (update.version.row.cron_expression or None) != update.cron
        ]

    async def run(self, versions: Versions, on_change: Callable[[Change], object]) -> None:
        updates = self.plan(versions)
        is_handover = len(updates) > 1 and updates[-1].cron
        if is_handover and (new := await self._api.workflows.get(updates[-1].version.id)):
            # This changes nothing. If it is refused, the new cron would be, so the old one stays.
            await self._save(new, {"name": new.name})
        for update in updates:
            if update.cron:
                await self._wait_out_recent_firings(
                    [v for v in versions.all if v is not update.version]
                )
            await self._apply(update, on_change)
        if (
            updates and updates[-1].cron
        ):  # A later deploy may have looked before our cron was there.
            for update in self.plan(await self._list_versions()):
                if not update.cron:
                    await self._apply(update, on_change)

    async def _apply(self, update: CronUpdate, on_change: Callable[[Change], object]) -> None:
        stored = await self._api.workflows.get(update.version.id)
        # An older server's update rewrites every field, so none is sent that is not needed.
        if stored and (stored.cron_expression or None) != update.cron:
            await self._save(stored, {"cronExpression": update.cron})
            on_change(update.change)

    async def _save(self, stored: WorkflowDetails, changes: dict[str, str | None]) -> None:
        try:
            await self._api.workflows.update(stored, changes)
        except WorkflowIsBusy:
            raise CronIsWaiting(
                "The current version takes triggers, but its cron is not in place yet. "
                f"This server updates {stored.name} only while it has no open run."
            ) from None

    async def _wait_out_recent_firings(self, others: list[Version]) -> None:
        for other in others:
            stored = await self._api.workflows.get(other.id)
            if fired_at := parse_time(stored and stored.last_scheduled_run_at):
                left = _CRON_LOOKBACK - (datetime.now(UTC) - fired_at).total_seconds()
                await self._api.pool.sleep(min(max(left, 0), _CRON_LOOKBACK))
