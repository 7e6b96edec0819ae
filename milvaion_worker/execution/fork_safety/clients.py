"""The libraries that need more than a reset of their inherited streams. For the template only."""

import sys
from typing import Any

from milvaion_worker.execution.fork_safety.instances import instances_of
from milvaion_worker.execution.fork_safety.sockets import Stream, pipe_at


def drop_connections() -> None:
    """These clients connect at first use, but not after a reset. Closing our copy sends nothing."""
    for client in instances_of("statsd.client.stream", "StreamClientBase"):
        client.close()
    if managers := sys.modules.get("multiprocessing.managers"):
        for of_thread, _ in managers.BaseProxy._address_to_local.values():
            vars(of_thread).pop("connection", None)
    for pool in instances_of("psycopg_pool", "ConnectionPool"):
        if not pool.closed and hasattr(pool, "_check_open_getconn"):
            _open_at_first_use(pool)


def pipes_to_subprocesses() -> dict[int, Stream]:
    """The pipes of subprocesses that answer. Jobs can share a subprocess that only reads."""
    pipes = {}
    for process in instances_of("subprocess", "Popen"):
        ends = [getattr(process, name, None) for name in ("stdin", "stdout")]
        if all(end and not end.closed for end in ends):
            for descriptor in (end.fileno() for end in ends if end):
                if inode := pipe_at(descriptor):
                    # By its pid, since a command line may hold a secret.
                    pipes[descriptor] = Stream(inode, None, f"the subprocess {process.pid}")
    return pipes


def wakeup_descriptors() -> set[int]:
    """An event loop's socket pair carries no data, and without it the loop would hang."""
    loops = instances_of("asyncio.selector_events", "BaseSelectorEventLoop")
    ends = (getattr(loop, name, None) for loop in loops for name in ("_ssock", "_csock"))
    return {end.fileno() for end in ends if end}


def _open_at_first_use(pool: Any) -> None:
    """psycopg's pool connects only in its threads, which the fork has not copied."""
    check_open = pool._check_open_getconn

    def open_and_check() -> None:
        pool.open()
        check_open()

    vars(pool).update(
        _check_open_getconn=open_and_check,
        _inherited=list(pool._pool),  # Or each would warn that it was not closed.
        _opened=False,
        _closed=True,
        _growing=False,
        _nconns=pool.min_size,
        _workers=[],
        _pool_full_event=None,
    )
    pool._pool.clear()
    pool._waiting.clear()
    pool._lock._at_fork_reinit()
