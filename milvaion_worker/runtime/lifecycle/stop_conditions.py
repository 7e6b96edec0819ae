"""The reasons for which a worker stops by itself. Each is a wait that returns its reason."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from os import PathLike

from milvaion_worker.events import JobStarted
from milvaion_worker.options import seconds
from milvaion_worker.runtime.attempt.registry import Attempts
from milvaion_worker.runtime.context import WorkerContext
from milvaion_worker.runtime.telemetry.host_usage import TreeUsage, process_age

_MEMORY_INTERVAL = 1.0
_FILE_INTERVAL = 0.5
_EMPTY_INTERVAL = 0.25
_MEGABYTE = 2**20


def stop_conditions(
    context: WorkerContext, attempts: Attempts
) -> Iterator[Callable[[], Awaitable[str]]]:
    options = context.app.options
    if options.stop_after_jobs:
        yield partial(_after_jobs, context, options.stop_after_jobs)
    if options.stop_after:
        yield partial(_after, seconds(options.stop_after))
    if options.stop_above_memory_mb:
        yield partial(_above_memory, options.stop_above_memory_mb)
    if options.stop_when_empty:
        yield partial(_when_empty, context, attempts)
    if options.restart_file:
        yield partial(_when_touched, options.restart_file)


async def _after_jobs(context: WorkerContext, count: int) -> str:
    started = 0
    grants_spent = asyncio.Event()

    def on_start(_event: JobStarted) -> None:
        nonlocal started
        started += 1

    context.listeners.watch(JobStarted, on_start)
    context.slots.on_grants_spent = grants_spent.set
    while started < count:
        # A job that was cancelled just as it got its slot did not start, and leaves one over.
        context.slots.limit_grants(count - started)
        await grants_spent.wait()
        grants_spent.clear()
    return f"stop_after_jobs: {count} attempts have run"


async def _after(duration: float) -> str:
    await asyncio.sleep(duration)
    return f"stop_after: {duration:g} s have passed"


async def _above_memory(limit_mb: int) -> str:
    usage = TreeUsage()
    while usage.memory_bytes <= limit_mb * _MEGABYTE:
        await asyncio.sleep(_MEMORY_INTERVAL)
        await asyncio.to_thread(usage.sample)
    return f"stop_above_memory_mb: {usage.memory_bytes / _MEGABYTE:.0f} MB is above {limit_mb}"


async def _when_empty(context: WorkerContext, attempts: Attempts) -> str:
    async def is_empty() -> bool:
        await asyncio.sleep(_EMPTY_INTERVAL)
        return not attempts and await context.transport.is_empty()

    while True:
        received = attempts.received
        # Twice, since no queue counts a job that the broker is moving from one to the next.
        if await is_empty() and await is_empty() and attempts.received == received:
            return "stop_when_empty: no job is left"


async def _when_touched(path: str | PathLike[str]) -> str:
    first = await asyncio.to_thread(_modified_at, path)
    # A touch while the app was loading counts too. After that any change does, whatever its
    # time, since a shared file system has a clock of its own.
    was_touched = first is not None and time.time() - process_age() < first <= time.time()
    while not was_touched:
        await asyncio.sleep(_FILE_INTERVAL)
        was_touched = await asyncio.to_thread(_modified_at, path) not in (first, None)
    return f"restart_file: {os.fspath(path)} was touched"


def _modified_at(path: str | PathLike[str]) -> float | None:
    try:
        return os.stat(path).st_mtime
    except OSError:
        return None
