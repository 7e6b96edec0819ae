"""Keeps a job's resource tracker from removing shared memory that is older than the job.

`SharedMemory` registers a segment with the tracker even when it only attaches to it.
"""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from milvaion_worker.execution.fork_safety.instances import instances_of

_TRACKER_CODE = "from multiprocessing.resource_tracker import main"
_SKIP_SEGMENTS = """\
import sys
from multiprocessing.resource_tracker import _CLEANUP_FUNCS as removers
remove = removers["shared_memory"]
removers["shared_memory"] = lambda name: name in sys.argv or remove(name)
"""


def protect_existing_segments() -> None:
    """Called once in the template."""
    if "multiprocessing.shared_memory" not in sys.modules or not (names := _existing_segments()):
        return
    tracker: Any = sys.modules["multiprocessing.resource_tracker"]
    spawn = tracker.util.spawnv_passfds

    def unless_existing(send: Callable[[str, str], None]) -> Callable[[str, str], None]:
        return lambda name, rtype: None if name in names else send(name, rtype)

    def spawn_with_names(path: bytes, args: list[Any], passfds: list[int]) -> Any:
        if isinstance(args[-1], str) and args[-1].startswith(_TRACKER_CODE):
            args = [*args[:-1], _SKIP_SEGMENTS + args[-1], *names]
        return spawn(path, args, passfds)

    # A job that only attaches then needs no tracker at all.
    tracker.register = unless_existing(tracker.register)
    tracker.unregister = unless_existing(tracker.unregister)
    # A pool's spawned processes are out of our reach, but they report to the job's tracker.
    tracker.util.spawnv_passfds = spawn_with_names


def _existing_segments() -> set[str]:
    with suppress(OSError):
        return {f"/{name}" for name in os.listdir("/dev/shm") if not name.startswith("sem.")}
    # macOS cannot list them.
    return {each._name for each in instances_of("multiprocessing.shared_memory", "SharedMemory")}
