"""Fires one declared schedule by Milvaion's rules."""

import asyncio
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from milvaion_worker.local_scheduler.run_store import Occurrence

if TYPE_CHECKING:
    from milvaion_worker.jobs.registration.schedule import Schedule

_LONGEST_SLEEP = 1.0
"""The wall clock can jump, as when a laptop wakes."""
_RECHECK_INTERVAL = 0.05


async def fire_schedule(
    schedule: "Schedule", dispatch: Callable[[str, str, float], Occurrence]
) -> None:
    """A due run waits for the previous run to end. Runs that fall due meanwhile are dropped."""
    last: Occurrence | None = None
    while due := next(schedule.times_after(datetime.now(UTC)), None):
        while (left := due.timestamp() - time.time()) > 0:
            await asyncio.sleep(min(left, _LONGEST_SLEEP))
        while last and not last.ended.is_set():
            await asyncio.sleep(_RECHECK_INTERVAL)
        last = dispatch(schedule.job_name, schedule.raw_data, 0)
