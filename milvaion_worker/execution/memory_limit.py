"""Kills a job that takes more memory than it may."""

import asyncio
import os
from contextlib import suppress

import psutil

from milvaion_worker.execution.child import Child

_INTERVAL = 0.25
_MEGABYTE = 2**20


async def enforce(limit_mb: int, child: Child) -> None:
    while True:
        await asyncio.sleep(_INTERVAL)
        used_mb = await asyncio.to_thread(_private_bytes, child.pid) / _MEGABYTE
        if used_mb > limit_mb:
            child.kill(f"it used {used_mb:.0f} MB, above its memory_limit_mb of {limit_mb}")
            return


def _private_bytes(job_pid: int) -> int:
    """Less the warmed state, which it shares with the template. It errs on the low side."""
    unshared = largest_growth = 0
    with suppress(psutil.Error):
        job = psutil.Process(job_pid)
        template = psutil.Process(job.ppid())
        warmed = _anonymous_bytes(template)
        for process in _family(job, template):
            with suppress(psutil.Error):
                unshared += process.memory_full_info().uss
                largest_growth = max(largest_growth, _anonymous_bytes(process) - warmed)
    # What a job loads and then shares with a fork of its own is in nobody's USS.
    return max(unshared, largest_growth)


def _anonymous_bytes(process: psutil.Process) -> int:
    """A mapped file is in the RSS only of those that read it, which the template never does."""
    memory = process.memory_info()
    return memory.rss - getattr(memory, "shared", 0)  # Only Linux tells.


def _family(job: psutil.Process, template: psutil.Process) -> set[psutil.Process]:
    family = {job, *job.children(recursive=True)}
    for process in template.children(recursive=True):
        with suppress(OSError):
            if os.getsid(process.pid) == job.pid:  # An orphan of the job, which the template took.
                family.add(process)
    return family
