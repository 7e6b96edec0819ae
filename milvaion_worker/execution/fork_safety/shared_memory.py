"""Keeps a job's resource tracker from removing shared memory.

`SharedMemory` registers a segment with the tracker even when it only attaches to it, so the end of
a job would remove the segments of the app and of other programs.
"""

import importlib
import sys
from typing import Any

_TRACKER = "multiprocessing.resource_tracker"
_KEEP_SEGMENTS = f"""\
import warnings
from {_TRACKER} import _CLEANUP_FUNCS as removers
removers["shared_memory"] = lambda name: None
warnings.filterwarnings("ignore", ".* leaked shared_memory objects")
"""


def keep_segments() -> None:
    """Called once in the template, or in a spawned process."""
    if _TRACKER in sys.modules:
        _change_tracker_command()
    else:  # Importing multiprocessing here would make every fork slower.
        sys.meta_path.insert(0, _OnTrackerImport())


class _OnTrackerImport:
    """It finds no module, but hears of each import."""

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == _TRACKER:
            _change_tracker_command()


def _change_tracker_command() -> None:
    """The tracker itself is changed, since a pool's spawned processes report to it too."""
    util: Any = importlib.import_module("multiprocessing.util")
    spawn = util.spawnv_passfds

    def spawn_keeping_segments(path: bytes, args: list[Any], passfds: list[int]) -> Any:
        if isinstance(args[-1], str) and args[-1].startswith(f"from {_TRACKER} import main"):
            args = [*args[:-1], _KEEP_SEGMENTS + args[-1]]
        return spawn(path, args, passfds)

    util.spawnv_passfds = spawn_keeping_segments
