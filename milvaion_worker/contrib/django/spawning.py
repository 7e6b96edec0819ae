"""Gives a spawned process the Django that its worker has."""

import functools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import django
from django.db import connections

from milvaion_worker import ConfigurationError
from milvaion_worker.contrib.django import isolation_hints
from milvaion_worker.contrib.django.connections import is_in_memory
from milvaion_worker.contrib.django.task_backend import registry
from milvaion_worker.jobs.registration.origin import ImportContext, ModuleAddress


def import_context(*, sets_up_first: bool) -> ImportContext:
    """Called in the worker as it starts."""
    return functools.partial(
        _as_in_the_worker,
        sets_up_first=sets_up_first,
        is_under_test=isolation_hints.is_under_test(),
        database_names={db.alias: db.settings_dict["NAME"] for db in connections.all()},
        task_modules={
            name: ModuleAddress.of(task.func.__globals__) for name, task in registry.tasks.items()
        },
    )


@contextmanager
def _as_in_the_worker(
    *,
    sets_up_first: bool,
    is_under_test: bool,
    database_names: dict[str, Any],
    task_modules: dict[str, ModuleAddress | None],
) -> Iterator[None]:
    """Surrounds a spawned process's import of the app."""
    isolation_hints.state.was_spawned_by_test = is_under_test
    # A management command has set Django up before it imports the app, which may rely on that.
    if sets_up_first and "DJANGO_SETTINGS_MODULE" in os.environ:
        django.setup()
    yield
    # The worker may have met a task in a module that the app does not import, such as a view's.
    for name, module in task_modules.items():
        if module and name not in registry.tasks:
            module.load()
    for alias, name in database_names.items():
        _switch_database(connections[alias], name)


def _switch_database(database: Any, name: Any) -> None:
    """If the test runner has switched the worker to a test database, never use the real one."""
    if database.settings_dict["NAME"] == name:
        return
    database.close()
    getattr(database, "close_pool", lambda: None)()
    database.settings_dict["NAME"] = name
    if is_in_memory(database):
        raise ConfigurationError(
            f"The database {database.alias!r} is in the worker's memory, where no other process "
            "can reach it. Give it a file as its TEST NAME, or pass isolated=False."
        )
