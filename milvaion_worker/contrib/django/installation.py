"""Fits a worker to a Django project."""

import functools
from weakref import WeakSet

import django
from django.apps import apps

from milvaion_worker import Worker
from milvaion_worker.contrib.django import connections, isolation_hints, spawning
from milvaion_worker.contrib.django.app_modules import include_jobs_of_apps
from milvaion_worker.contrib.django.task_backend import discovery, registry

_installed: WeakSet[Worker] = WeakSet()


def install(worker: Worker, autodiscover: bool = False) -> None:
    """Call `django.setup()` unless it has begun, and manage Django's connections in jobs.

    The worker also gets the tasks of a `TaskBackend`, and with `autodiscover`, the `jobs` in each
    installed app's `jobs` module.
    """
    was_ready = apps.ready
    if not apps.loading:
        django.setup()
    if worker not in _installed:
        _installed.add(worker)
        worker._origin.import_contexts.append(
            functools.partial(spawning.import_context, sets_up_first=was_ready)
        )
        worker.warm_up(connections.prepare_for_jobs)
        worker.around_job(connections.manage_connections)
        isolation_hints.install(worker)
        worker.include(registry.jobs)
        discovery.discover_tasks()
    if autodiscover:
        include_jobs_of_apps(worker)
        # Again at the start: a `jobs` module that imports the worker may be only half run by now.
        worker.warm_up(functools.partial(include_jobs_of_apps, worker))
