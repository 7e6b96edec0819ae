"""The app that brings the management command and the system checks."""

from typing import Any

from django.apps import AppConfig
from django.core import checks

from milvaion_worker import ConfigurationError
from milvaion_worker.contrib.django.conf import read_setting
from milvaion_worker.contrib.django.task_backend.discovery import backend_aliases


class MilvaionConfig(AppConfig):  # type: ignore[misc]
    name = "milvaion_worker.contrib.django"
    label = "milvaion_worker"  # The default would be "django".
    verbose_name = "Milvaion"

    def ready(self) -> None:
        checks.register(_check_setting)
        backend_aliases()  # This imports the tasks API, which only then checks its backends.


def _check_setting(**_arguments: Any) -> list[Any]:
    try:
        read_setting()
    except ConfigurationError as error:
        return [checks.Error(str(error), id="milvaion_worker.E001")]
    return []
