"""Finds the modules that installed apps have by convention."""

import importlib
from types import ModuleType

from django.apps import apps
from django.utils.module_loading import module_has_submodule

from milvaion_worker import ConfigurationError, Jobs, Worker


def import_app_modules(name: str) -> list[ModuleType]:
    """Each installed app's module of that name. What its import raises passes through."""
    if not apps.apps_ready:
        raise ConfigurationError(
            f"The apps' {name} modules cannot be imported while Django is still loading the apps. "
            "Call install(worker) in a module that no app's __init__.py or apps.py imports."
        )
    return [
        importlib.import_module(f"{app.name}.{name}")
        for app in apps.get_app_configs()
        if module_has_submodule(app.module, name)
    ]


def include_jobs_of_apps(worker: Worker) -> None:
    found = {module.__name__: _jobs_in(module) for module in import_app_modules("jobs")}
    worker.include(*(named["jobs"] for named in found.values() if "jobs" in named))
    for module, named in found.items():
        left_out = [name for name, jobs in named.items() if worker not in jobs._workers]
        if left_out and "jobs" not in named:
            raise ConfigurationError(
                f"{module} has its Jobs in {left_out[0]!r}, and autodiscovery includes only the "
                f"one named 'jobs'. Rename it, or add `jobs = {left_out[0]}`."
            )


def _jobs_in(module: ModuleType) -> dict[str, Jobs]:
    # Not isinstance(), which would evaluate lazy objects such as Django's settings.
    return {name: value for name, value in vars(module).items() if issubclass(type(value), Jobs)}
