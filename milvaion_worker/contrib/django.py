"""Django's connections, kept safe across forks and fresh across jobs."""

import functools
import inspect
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, Protocol

import django
from asgiref.sync import SyncToAsync, ThreadSensitiveContext
from django.apps import apps
from django.core.cache import caches
from django.db import close_old_connections, connections, reset_queries, transaction

from milvaion_worker import Client, ConfigurationError, JobContext, Worker
from milvaion_worker.client.dispatches import DispatchKeywords, checked_dispatch
from milvaion_worker.client.records import decode_data
from milvaion_worker.jobs.registration.annotations import signature_of
from milvaion_worker.jobs.registration.origin import ImportContext
from milvaion_worker.jobs.registration.target import target_of
from milvaion_worker.jobs.running.this_process import this_process

__all__ = ["dispatch_on_commit", "install"]


class Dispatcher(Protocol):
    """`Client` or `LocalScheduler`."""

    def dispatch(self, name: str, data: Any = None) -> object: ...


def install(worker: Worker) -> None:
    """Call `django.setup()` unless it has begun, and manage Django's connections in jobs."""
    worker._origin.import_contexts.append(
        functools.partial(_import_context, sets_up_first=apps.ready)
    )
    if not apps.loading:
        django.setup()
    worker.warm_up(_prepare_for_jobs)
    worker.around_job(_around_job)


def _import_context(*, sets_up_first: bool) -> ImportContext:
    names = {database.alias: database.settings_dict["NAME"] for database in connections.all()}
    return functools.partial(_as_in_the_worker, names, sets_up_first)


@contextmanager
def _as_in_the_worker(database_names: dict[str, Any], sets_up_first: bool) -> Iterator[None]:
    """Surrounds a spawned process's import of the app."""
    # A management command has set Django up before it imports the app, which may rely on that.
    if sets_up_first and "DJANGO_SETTINGS_MODULE" in os.environ:
        django.setup()
    yield
    for alias, name in database_names.items():
        database = connections[alias]
        # The test runner has switched the worker to a test database. Never use the real one then.
        if database.settings_dict["NAME"] != name:
            database.close()
            getattr(database, "close_pool", lambda: None)()
            database.settings_dict["NAME"] = name
            if database.vendor == "sqlite" and database.is_in_memory_db():
                raise ConfigurationError(
                    f"The database {alias!r} is in the worker's memory, where no other process can "
                    "reach it. Give it a file as its TEST NAME, or pass isolated=False."
                )


def dispatch_on_commit(
    client: Dispatcher, name: str, data: Any = None, *, using: str | None = None, **options: Any
) -> None:
    """Dispatch once the transaction on the database `using` has committed, or now if none is open.

    After a rollback, nothing is sent.
    """
    if _is_async(client.dispatch):
        raise TypeError(
            "Django cannot await a commit's callbacks. Pass a Client, not an async one."
        )
    # Checked now, while a mistake can still roll the transaction back.
    signature_of(client.dispatch).bind(name, data, **options)
    known = {key: options[key] for key in options.keys() & DispatchKeywords.__optional_keys__}
    dispatch = checked_dispatch(target_of(name), data, {}, **known)
    # A mock, or a subclass with a `dispatch` of its own, may never reach a backend.
    if isinstance(client, Client) and getattr(client.dispatch, "__func__", None) is Client.dispatch:
        client._backend.check_job(dispatch.target)
    copy = decode_data(dispatch.raw_data)  # So that later changes to the data are not sent.
    transaction.on_commit(functools.partial(client.dispatch, name, copy, **options), using=using)


def _is_async(method: Callable[..., object]) -> bool:
    # An autospec's method has a mock for `co_flags`, which `inspect` reads as every flag set.
    flags = getattr(getattr(method, "__code__", None), "co_flags", 0)
    return isinstance(flags, int) and inspect.iscoroutinefunction(method)


@dataclass
class _Fork:
    """Fork-related state. It is global to the process, as Django's own state is."""

    is_prepared: bool = False
    has_async_thread: bool = False
    """Async code reaches the ORM through one thread, which has connections of its own."""
    inherited: list[object] = field(default_factory=list)
    """The parent's connections. Never freed, since a finalizer could close what the parent uses."""


_fork = _Fork()


def _prepare_for_jobs() -> None:
    if _fork.is_prepared:
        return
    _fork.is_prepared = True
    if this_process.runs_only_jobs:  # A spawned process runs the warm-ups itself.
        _renew_async_thread()
    # At the fork and not in `_around_job`, since an earlier job hook may use the database too.
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_abandon_inherited)


def _abandon_inherited() -> None:
    for database in connections.all():
        if database.vendor == "sqlite" and database.is_in_memory_db():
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


def _around_job(ctx: JobContext) -> Iterator[None]:
    yield from _in_own_process(ctx) if this_process.runs_only_jobs else _in_shared_process(ctx)


def _in_own_process(ctx: JobContext) -> Iterator[None]:
    _in_each_thread(_drop_stale)
    try:
        yield
    finally:
        # An aborted job's query may still be running, and its process ends anyway.
        if not ctx.is_aborted:
            _in_each_thread(close_old_connections)


def _in_shared_process(ctx: JobContext) -> Iterator[None]:
    """Close only what the job opened: under `run_job`, the rest belongs to the calling test."""
    callers = _open_databases()
    try:
        with _own_async_thread(ctx):
            yield
    finally:
        for database in _open_databases():
            if database not in callers:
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
            # An aborted job's query may still be running.
            executor.shutdown(wait=not ctx.is_aborted)


def _in_each_thread(tidy: Callable[[], None]) -> None:
    tidy()
    if _fork.has_async_thread:
        SyncToAsync.single_thread_executor.submit(tidy).result()


def _drop_stale() -> None:
    reset_queries()
    close_old_connections()
    # Django would notice a dead connection only at the job's first query, which would fail.
    for database in _open_databases():
        if not database.is_usable():
            database.close()


def _open_databases() -> list[Any]:
    return [db for db in connections.all(initialized_only=True) if db.connection is not None]
