"""Fires a declared schedule, or a workflow that has a cron, by Milvaion's rules."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING

import msgspec

from milvaion_worker.client.rest.definitions import Definitions
from milvaion_worker.local_scheduler.embedded import EmbeddedScheduler
from milvaion_worker.local_scheduler.link import SCHEDULER_GONE, Link
from milvaion_worker.local_scheduler.records import Definition
from milvaion_worker.protocol.cron import Cron

if TYPE_CHECKING:
    from milvaion_worker.jobs.registration.schedule import Schedule

_LONGEST_SLEEP = 1.0
"""The wall clock can jump, as when a laptop wakes."""
_RECHECK_INTERVAL = 0.05


async def fire_schedule(schedule: "Schedule", worker_id: str, link: Link) -> None:
    """A due run waits for the previous run to end. Runs that fall due meanwhile are dropped."""
    definition = msgspec.convert(Definitions(worker_id).recurring(schedule), Definition)
    with suppress(*SCHEDULER_GONE):
        async for _ in _due_times(schedule.times_after):
            while not link.call(EmbeddedScheduler.fire, definition):
                await asyncio.sleep(_RECHECK_INTERVAL)


async def fire_workflow(name: str, cron: str, link: Link) -> None:
    """Its runs may overlap."""
    with suppress(*SCHEDULER_GONE):
        async for _ in _due_times(partial(Cron(cron).times_after, zone=UTC)):
            link.call(EmbeddedScheduler.fire_workflow, name)


async def _due_times(times_after: Callable[[datetime], Iterator[datetime]]) -> AsyncIterator[None]:
    while due := next(times_after(datetime.now(UTC)), None):
        while (left := due.timestamp() - time.time()) > 0:
            await asyncio.sleep(min(left, _LONGEST_SLEEP))
        yield
