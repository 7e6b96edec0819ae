"""Fires one declared schedule by Milvaion's rules."""

import asyncio
import time
from contextlib import suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING

import msgspec

from milvaion_worker.client.rest.definitions import Definitions
from milvaion_worker.local_scheduler.embedded import EmbeddedScheduler
from milvaion_worker.local_scheduler.link import Link
from milvaion_worker.local_scheduler.records import Definition

if TYPE_CHECKING:
    from milvaion_worker.jobs.registration.schedule import Schedule

_LONGEST_SLEEP = 1.0
"""The wall clock can jump, as when a laptop wakes."""
_RECHECK_INTERVAL = 0.05


async def fire_schedule(schedule: "Schedule", worker_id: str, link: Link) -> None:
    """A due run waits for the previous run to end. Runs that fall due meanwhile are dropped."""
    definition = msgspec.convert(Definitions(worker_id).recurring(schedule), Definition)
    with suppress(EOFError, OSError):  # The scheduler has gone, so the worker is stopping.
        while due := next(schedule.times_after(datetime.now(UTC)), None):
            while (left := due.timestamp() - time.time()) > 0:
                await asyncio.sleep(min(left, _LONGEST_SLEEP))
            while not link.call(EmbeddedScheduler.fire, definition):
                await asyncio.sleep(_RECHECK_INTERVAL)
