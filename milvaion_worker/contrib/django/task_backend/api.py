"""The tasks API that the project uses: Django's own, or its backport, which has other classes."""

import importlib
from contextlib import suppress
from importlib.util import find_spec
from typing import Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured

_BUILT_IN, _BACKPORT = "django.tasks", "django_tasks"


def _package() -> str:
    present = [name for name in (_BUILT_IN, _BACKPORT) if find_spec(name)]
    if not present:
        raise ImportError("TaskBackend needs Django 6, or else `pip install django-tasks`.")
    # Another package may have brought the backport along. A project that uses it lists its app.
    with suppress(ImproperlyConfigured):
        if any(app.partition(".")[0] == _BACKPORT for app in settings.INSTALLED_APPS):
            return present[-1]
    return present[0]


PACKAGE = _package()


def _module(name: str) -> Any:
    return importlib.import_module(f"{PACKAGE}.{name}")


base = _module("base")
exceptions = _module("exceptions")
signals = _module("signals")
_module("checks")
BaseTaskBackend = _module("backends.base").BaseTaskBackend
task_backends = importlib.import_module(PACKAGE).task_backends
normalize_json = base.normalize_json
