"""Django's tasks API or its backport, so that one project tests both."""

import importlib

from django.conf import settings

package = importlib.import_module(settings.TASKS_API)
exceptions = importlib.import_module(f"{settings.TASKS_API}.exceptions")
signals = importlib.import_module(f"{settings.TASKS_API}.signals")
task = package.task
