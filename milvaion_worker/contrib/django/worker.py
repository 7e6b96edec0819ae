"""The project's worker. This module's path is an APP for the command line."""

import os

import django
from django.apps import apps
from django.conf import ENVIRONMENT_VARIABLE, settings

from milvaion_worker import ConfigurationError, Worker
from milvaion_worker.contrib.django.conf import own_worker, worker_options
from milvaion_worker.contrib.django.installation import install


def _project_worker() -> Worker:
    if not (settings.configured or os.environ.get(ENVIRONMENT_VARIABLE)):
        raise ConfigurationError(
            f"Django's settings are not known. Set {ENVIRONMENT_VARIABLE} as manage.py does, "
            "for example to shop.settings."
        )
    if not apps.loading:  # First, since the project's own worker may import models.
        django.setup()
    own = own_worker()
    chosen = own or Worker(worker_options())
    install(chosen, autodiscover=own is None)
    return chosen


worker = _project_worker()
