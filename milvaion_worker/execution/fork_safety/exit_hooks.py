"""What runs when a forked job's process exits: the hooks that it registered, and not the app's.

It does not wait for the threads and processes that the job left, unless a hook does.
"""

import atexit
import logging
import os
import sys
import threading
import traceback
import weakref
from collections.abc import Callable
from typing import Any

from milvaion_worker.execution.output import flush_output

_EXECUTOR_MODULES = (
    "concurrent.futures.process",
    "loky.process_executor",
    "joblib.externals.loky.process_executor",
)
"""Each has one hook, `_python_exit`, for all the executors in its registry, `_threads_wakeups`."""


class ExitHooks:
    """Created once in the template, which sets aside all that is registered by then."""

    def __init__(self) -> None:
        self._is_exiting = False
        self._handlers: list[Any] = logging._handlerList  # type: ignore[attr-defined]
        self._inherited_handlers = {id(handler): handler for handler in self._handlers}
        self._thread_hooks: list[Callable[[], object]] = threading._threading_atexits  # type: ignore[attr-defined]
        # They stay referenced, since dropping a hook could finalize the object that it belongs to.
        self._inherited_thread_hooks = self._thread_hooks[:]
        self._thread_hooks.clear()
        self._executor_hooks = _forget_executors()
        _forget_finalizers()
        # Hooks run newest first, so this one stands between the job's and the app's.
        atexit.register(self._exit)

    def run_and_exit(self, *, was_stopped: bool) -> None:
        """Called in a job's process, after its last job."""
        self._is_exiting = True
        if not was_stopped:  # These finish the executors' work, which a stopped job must not.
            for hook in filter(_joins_no_threads, reversed(self._thread_hooks)):
                _call(hook)
            for executors, hook in self._executor_hooks:
                if executors:
                    _call(hook)
        if process := sys.modules.get("multiprocessing.process"):
            process._children.clear()  # The template kills them, where Python would wait.
        atexit._run_exitfuncs()

    def _exit(self) -> None:
        if not self._is_exiting:  # A library runs the hooks itself, in a fork of its own.
            return
        try:
            # These two are registered on import, and serve the job's objects as well as the app's.
            if (util := sys.modules.get("multiprocessing.util")) and util._finalizer_registry:
                _call(util._exit_function)  # It skips the finalizers of other processes.
            if own := [each for each in self._handlers if id(each) not in self._inherited_handlers]:
                _call(lambda: logging.shutdown(own))
            flush_output()
        finally:
            os._exit(0)


def _joins_no_threads(hook: Callable[[], object]) -> bool:
    """A job may have abandoned a thread of an executor, as after `future.result(timeout)`."""
    return getattr(getattr(hook, "func", hook), "__module__", "") != "concurrent.futures.thread"


def _forget_executors() -> list[tuple[Any, Callable[[], object]]]:
    """Returns each emptied registry with its hook."""
    hooks = []
    for name in _EXECUTOR_MODULES:
        if module := sys.modules.get(name):
            executors = module._threads_wakeups
            executors.clear()
            hooks.append((executors, module._python_exit))
    return hooks


def _forget_finalizers() -> None:
    finalize: Any = weakref.finalize
    for finalizer in list(finalize._registry):
        finalizer.atexit = False
    finalize._registered_with_atexit = False  # So a job's first finalizer registers the hook again.


def _call(hook: Callable[[], object]) -> None:
    try:
        hook()
    except BaseException:
        traceback.print_exc()
