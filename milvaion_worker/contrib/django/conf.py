"""From the `MILVAION` setting to the options of the project's worker and client."""

import pkgutil
from collections.abc import Mapping
from typing import Any

from django.conf import settings

from milvaion_worker import ConfigurationError, KafkaOptions, Worker, WorkerOptions
from milvaion_worker.options import kinds
from milvaion_worker.options.client import ClientOptions
from milvaion_worker.options.fields import checked, did_you_mean, variable_text

SETTING = "MILVAION"

_FOR_WORKER = {info.name: info.kind for info in WorkerOptions.describe()}
_FOR_CLIENT = {info.name: info.kind for info in ClientOptions.describe()}
_WORKER_PATH = kinds.matching(r"\w+(\.\w+)*[.:]\w+", "a path such as shop.worker.worker")
_KINDS = _FOR_CLIENT | _FOR_WORKER | {"worker": _WORKER_PATH}


def read_setting() -> dict[str, Any]:
    """The checked options, by their lower-cased names. Raises `ConfigurationError`."""
    given = getattr(settings, SETTING, {})
    if not isinstance(given, Mapping):
        raise ConfigurationError(f'The setting {SETTING} must be a dict: {{"worker_id": "shop"}}.')
    try:
        values = _checked({str(key).lower(): value for key, value in given.items()})
    except ConfigurationError as error:
        raise ConfigurationError(f"In the setting {SETTING}: {error}") from None
    # So that one variable points any project at the local server, and away from the real one.
    if variable_text("MILVAION_API_URL"):
        values.pop("api_url", None)
    return values


def worker_options() -> WorkerOptions:
    values = {name: value for name, value in read_setting().items() if name in _FOR_WORKER}
    require("worker_id", WorkerOptions._with_variables(values))
    return WorkerOptions.from_env(**values)


def client_options() -> dict[str, Any]:
    given = {name: value for name, value in read_setting().items() if name in _FOR_CLIENT}
    values = ClientOptions._with_variables(given)
    # Only if need be, since importing the worker brings all its jobs into the web process.
    if not values.keys() >= {"worker_id", "api_url"} and (worker := own_worker()):
        of_worker = {name: getattr(worker.options, name, None) for name in _FOR_CLIENT}
        values = {name: value for name, value in of_worker.items() if value} | values
    require("api_url", values)
    return values


def own_worker() -> Worker | None:
    """The `Worker` that the setting names, if it names one."""
    if not (path := read_setting().get("worker")):
        return None
    module, _, name = path.replace(":", ".").rpartition(".")
    # With the colon, an error inside the module is raised and not taken for a missing attribute.
    worker = getattr(pkgutil.resolve_name(f"{module}:"), name, None)
    if not isinstance(worker, Worker):
        raise ConfigurationError(
            f"In the setting {SETTING}: {module} has no Worker named {name!r}. "
            "Give the module and the variable, as in shop.worker.worker."
        )
    return worker


def _checked(given: Mapping[str, Any]) -> dict[str, Any]:
    values = {}
    for name, value in given.items():
        if name not in _KINDS:
            raise ConfigurationError(f"There is no option {name!r}.{did_you_mean(name, _KINDS)}")
        if "worker" in given and name not in (*_FOR_CLIENT, "worker"):
            raise ConfigurationError(
                f"{name} would have no effect, since the project has a worker of its own. "
                "Pass it to that worker's WorkerOptions."
            )
        if name in _FOR_CLIENT and value in (None, ""):  # As from os.environ.get(...).
            continue
        if name == "kafka" and isinstance(value, Mapping):
            value = KafkaOptions.from_env(**{key.lower(): each for key, each in value.items()})
        values[name] = checked(name, value, _KINDS[name])
    return values


def require(name: str, values: Mapping[str, Any]) -> None:
    if name not in values:
        raise ConfigurationError(
            f'The project has no {name}. Add "{name}" to the setting {SETTING}, '
            f"or set the variable {SETTING}_{name.upper()}."
        )
