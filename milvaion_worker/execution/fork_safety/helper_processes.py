"""The processes that multiprocessing and joblib started for the app. A job starts its own.

The app's resource trackers would keep a killed job's semaphores until the worker exits, and its
fork server and its executor serve only the process that started them.
"""

import os
import sys
from contextlib import suppress
from typing import Any

_LOKY_PACKAGES = ("loky", "joblib.externals.loky")

_set_aside: list[object] = []
"""Keeps the app's processes and executors referenced, so that their finalizers do not run here."""


def forget_inherited() -> None:
    """Called once in the template."""
    for package in ("multiprocessing", *(f"{loky}.backend" for loky in _LOKY_PACKAGES)):
        if module := sys.modules.get(f"{package}.resource_tracker"):
            _disown(module._resource_tracker, descriptor="_fd", pid="_pid")
    if module := sys.modules.get("multiprocessing.forkserver"):
        _disown(module._forkserver, descriptor="_forkserver_alive_fd", pid="_forkserver_pid")
    if module := sys.modules.get("multiprocessing.process"):
        _set_aside.extend(module._children)
        module._children.clear()
        module.current_process()._config.pop("tempdir", None)
    for loky in _LOKY_PACKAGES:
        if module := sys.modules.get(f"{loky}.reusable_executor"):
            _set_aside.append(module._executor)
            vars(module)["_executor"] = None


def _disown(helper: Any, *, descriptor: str, pid: str) -> None:
    if (pipe := getattr(helper, descriptor, None)) is not None:
        with suppress(OSError):
            os.close(pipe)
    setattr(helper, descriptor, None)
    setattr(helper, pid, None)
