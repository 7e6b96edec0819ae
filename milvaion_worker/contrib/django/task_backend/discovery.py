"""Finds the project's tasks, if its settings name our backend."""

from collections.abc import Mapping
from contextlib import suppress

from django.conf import settings
from django.utils.module_loading import import_string

from milvaion_worker import ConfigurationError
from milvaion_worker.contrib.django.app_modules import import_app_modules
from milvaion_worker.contrib.django.task_backend import registry
from milvaion_worker.options.fields import did_you_mean


def backend_aliases() -> list[str]:
    """The entries of `TASKS` that name `TaskBackend` or a subclass."""
    configured = getattr(settings, "TASKS", None)
    # Before Django 6, a project may have a setting of this name for something else.
    entries = configured.items() if isinstance(configured, Mapping) else ()
    return [alias for alias, entry in entries if _is_ours(entry)]


def discover_tasks() -> None:
    """Register the tasks in the apps' `tasks` modules.

    Those of other backends count too, since `using(backend=...)` can send any of them to ours.
    """
    if not (aliases := backend_aliases()):
        return
    from milvaion_worker.contrib.django.task_backend import api

    for module in import_app_modules("tasks"):
        for task in list(vars(module).values()):
            if issubclass(type(task), api.base.Task):
                alias = task.backend if task.backend in aliases else aliases[0]
                api.task_backends[alias]._register(task)


def tasks_in_queues(names: str) -> list[str]:
    """The job names of the tasks that are defined in these queues, in the order of the queues."""
    discover_tasks()
    by_queue: dict[str, list[str]] = {}
    for name, task in registry.tasks.items():
        by_queue.setdefault(task.queue_name, []).append(name)
    queues = [name.strip() for name in names.strip(", ").split(",")]
    for queue in queues:
        if queue not in by_queue:
            hint = did_you_mean(queue, by_queue, cutoff=0)
            raise ConfigurationError(f"No task is defined in the queue {queue!r}.{hint}")
    return [name for queue in queues for name in by_queue[queue]]


def _is_ours(entry: object) -> bool:
    path = entry.get("BACKEND") if isinstance(entry, Mapping) else None
    with suppress(ImportError):  # The tasks API reports it at the backend's first use.
        return isinstance(path, str) and getattr(import_string(path), "_is_milvaion", False)
    return False
