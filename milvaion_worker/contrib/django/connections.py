"""Django's connections, kept safe across forks and fresh across jobs."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from asgiref.sync import SyncToAsync, ThreadSensitiveContext
from django.core.cache import caches
from django.db import connections, reset_queries

from milvaion_worker import JobContext
from milvaion_worker.jobs.running.this_process import this_process


@dataclass
class _ForkState:
    """Global to the process, as Django's own state is."""

    is_prepared: bool = False
    has_async_thread: bool = False
    """Async code reaches the ORM through one thread, which has connections of its own."""
    inherited: list[object] = field(default_factory=list)
    """The parent's connections. Never freed, since a finalizer could close what the parent uses."""


_fork = _ForkState()


def prepare_for_jobs() -> None:
    if _fork.is_prepared:
        return
    _fork.is_prepared = True
    if this_process.runs_only_jobs:  # A spawned process runs the warm-ups itself.
        _renew_async_thread()
    # At the fork and not around the job, since an earlier job hook may use the database too.
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_abandon_inherited)


def _abandon_inherited() -> None:
    for database in connections.all():
        if is_in_memory(database):
            # The fork has its own copy of the database, reachable only through this connection.
            continue
        pools = getattr(database, "_connection_pools", {})
        _fork.inherited += [database, database.connection, *pools.values()]
        pools.clear()
        database.connection = None  # For code that has kept hold of this object.
        del connections[database.alias]
    _fork.inherited += caches.all(initialized_only=True)
    for alias in caches:
        with suppress(AttributeError):  # This cache was never opened.
            del caches[alias]
    # The inherited executor, if the parent used it, would wait for a thread that the fork lacks.
    _renew_async_thread()


def _renew_async_thread() -> None:
    _fork.has_async_thread = False
    SyncToAsync.single_thread_executor = ThreadPoolExecutor(
        max_workers=1, initializer=setattr, initargs=(_fork, "has_async_thread", True)
    )


def manage_connections(ctx: JobContext) -> Iterator[None]:
    is_alone = this_process.runs_only_jobs and not this_process.is_shared
    yield from _in_own_process(ctx) if is_alone else _in_shared_process(ctx)


def _in_own_process(ctx: JobContext) -> Iterator[None]:
    _in_each_thread(_drop_stale)
    try:
        yield
    finally:
        # An aborted job's query may still be running, and its process ends anyway.
        if not ctx.is_aborted:
            _in_each_thread(_close_old)


def _in_shared_process(ctx: JobContext) -> Iterator[None]:
    """Close only what the job opened: under `run_job`, the rest belongs to the calling test."""
    already_open = _open_databases()
    try:
        with _own_async_thread(ctx):
            yield
    finally:
        for database in _open_databases():
            if database not in already_open:
                database.close()


@contextmanager
def _own_async_thread(ctx: JobContext) -> Iterator[None]:
    """Have the job's async code reach the ORM through a thread of its own, as an ASGI request does.

    Otherwise all jobs share one thread, and its connection is never checked or closed.
    """
    context = ThreadSensitiveContext()  # Entered by hand, since a hook cannot use `async with`.
    token = SyncToAsync.thread_sensitive_context.set(context)
    try:
        yield
    finally:
        SyncToAsync.thread_sensitive_context.reset(token)
        if executor := SyncToAsync.context_to_thread_executor.pop(context, None):
            executor.submit(connections.close_all)
            # An aborted job's query may still be running, and a shared event loop must not wait.
            executor.shutdown(wait=not (ctx.is_aborted or this_process.is_shared))


def _in_each_thread(tidy: Callable[[], None]) -> None:
    tidy()
    if _fork.has_async_thread:
        SyncToAsync.single_thread_executor.submit(tidy).result()


def _drop_stale() -> None:
    reset_queries()
    _close_old()
    # Django would notice a dead connection only at the job's first query, which would fail.
    for database in _open_databases():
        if not database.is_usable():
            database.close()


def _close_old() -> None:
    for database in _open_databases():
        database.close_if_unusable_or_obsolete()


def _open_databases() -> list[Any]:
    """Without those in memory: Django never closes one, and a test may forbid touching it."""
    return [
        database
        for database in connections.all(initialized_only=True)
        if database.connection is not None and not is_in_memory(database)
    ]


def is_in_memory(database: Any) -> bool:
    return bool(database.vendor == "sqlite" and database.is_in_memory_db())
