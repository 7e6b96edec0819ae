"""Objects that are built on multiprocessing's locks and pipes, which all forks would share."""

import threading
from typing import Any

from milvaion_worker.execution.fork_safety.instances import instances_of


def unshare() -> None:
    """Called once in the template."""
    for executor in instances_of("concurrent.futures.process", "ProcessPoolExecutor"):
        # One that has been used has threads, and so gets a warning.
        if not (executor._executor_manager_thread or executor._shutdown_thread):
            _renew_at_first_use(executor)
    # A job that was stopped while it drew a progress bar would keep this lock for ever.
    for lock in instances_of("tqdm.std", "TqdmDefaultWriteLock"):
        lock.locks = [each for each in lock.locks if each is not type(lock).mp_lock]


def _renew_at_first_use(executor: Any) -> None:
    """With the inherited queues, one job would get the results of another."""
    from concurrent.futures import ProcessPoolExecutor

    def renew_and_submit(*arguments: Any, **keywords: Any) -> Any:
        with lock:
            if vars(executor).get("submit") is renew_and_submit:
                ProcessPoolExecutor.__init__(
                    executor,
                    executor._max_workers,
                    executor._mp_context,
                    executor._initializer,
                    executor._initargs,
                    max_tasks_per_child=executor._max_tasks_per_child,
                )
                del executor.submit
        return executor.submit(*arguments, **keywords)

    lock = threading.Lock()
    executor.submit = renew_and_submit
