"""Waits for a run, a batch or a workflow by asking the scheduler at growing intervals."""

import math
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from milvaion_worker.client.backend import Backend
from milvaion_worker.client.job_warnings import warn_if_waiting_for_own_worker
from milvaion_worker.errors import UnavailableError
from milvaion_worker.jobs.registration.target import Target
from milvaion_worker.options import Duration, seconds

T = TypeVar("T")

_FIRST_PAUSE = 0.02


async def poll(
    backend: Backend,
    targets: Sequence[Target],
    subject: str,
    check: Callable[[float], Awaitable[T | str]],
    timeout: Duration | None,
) -> T:
    """Call `check` with the deadline until it returns a result.

    Until then, `check` returns a text such as "is still QUEUED.", which follows `subject` in the
    `TimeoutError`. `targets` are the jobs that are waited for.
    """
    deadline = time.monotonic() + (math.inf if timeout is None else seconds(timeout))
    pause = _FIRST_PAUSE
    while True:
        try:
            if not isinstance(state := await check(deadline), str):
                return state
        except UnavailableError as error:
            state = f"could not be read. {error}"
        if (left := deadline - time.monotonic()) <= 0:
            raise TimeoutError(f"{subject} {state}")
        if pause == _FIRST_PAUSE:
            warn_if_waiting_for_own_worker(backend, targets)
        await backend.sleep(min(pause, left))
        pause = min(2 * pause, backend.longest_pause)
