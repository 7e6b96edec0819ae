"""The threads that are running before the fork, and so will be missing from jobs."""

import threading
from contextlib import suppress
from pathlib import Path

from milvaion_worker.execution.log_relay.handlers import all_handlers

_HARMLESS_MODULES = (
    # These start their threads again in a child.
    "opentelemetry.",
    "pymongo.",
    "sentry_sdk.",
    # These do their work in the worker, and a job does not wait for them.
    "logging.handlers.",
    "socketserver.",
    "tqdm.",
)


def python_threads() -> dict[threading.Thread, str]:
    """Each one that a job may miss, with the module of the code that it runs."""
    ours = (threading.current_thread(), threading.main_thread(), *_feeders_of_log_queues())
    modules = {thread: _module_of(thread) for thread in threading.enumerate() if thread not in ours}
    return {t: name for t, name in modules.items() if not f"{name}.".startswith(_HARMLESS_MODULES)}


def native_thread_names() -> list[str]:
    """Empty except on Linux. A count would say nothing, since most native pools survive a fork."""
    names = []
    for task in Path("/proc/self/task").glob("*/comm"):
        with suppress(OSError):  # The thread has ended.
            names.append(task.read_text(errors="replace").rstrip("\n"))
    return names


def _feeders_of_log_queues() -> list[object]:
    """A `multiprocessing.Queue` has a thread, but jobs reach a log's queue through the worker."""
    queues = (getattr(handler, "queue", None) for handler in all_handlers())
    return [getattr(queue, "_thread", None) for queue in queues]


def _module_of(thread: threading.Thread) -> str:
    """A thread's name proves little: many are called `Thread-1`."""
    target = getattr(thread, "_target", None)
    return getattr(target, "__module__", None) or type(thread).__module__
