"""A backend's `OPTIONS`: job options for all its tasks, and under `tasks`, for single ones."""

from collections.abc import Mapping
from typing import Any

from milvaion_worker import ConfigurationError
from milvaion_worker.options import JobOptions

_DEFAULTS: dict[str, Any] = {"max_retries": 0}
"""Django's tasks are written to run once."""


def job_options_by_task(alias: str, options: Any) -> dict[str | None, dict[str, Any]]:
    """By `module_path`, with `None` for all other tasks. Raises `ConfigurationError`."""
    try:
        common = _DEFAULTS | _lower_cased(options)
        of_tasks = _as_dict(common.pop("tasks", {}))
        merged = {None: common} | {
            name: common | _lower_cased(own) for name, own in of_tasks.items()
        }
        for each in merged.values():
            JobOptions.refuse_unknown(each)
            JobOptions(**each)
    except ConfigurationError as error:
        raise ConfigurationError(f"In the OPTIONS of TASKS[{alias!r}]: {error}") from None
    return merged


def _lower_cased(options: object) -> dict[str, Any]:
    return {str(name).lower(): value for name, value in _as_dict(options).items()}


def _as_dict(value: object) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise ConfigurationError(
            'Write them as {"max_retries": 2, "tasks": {"shop.tasks.export": {"max_retries": 0}}}.'
        )
    return dict(value)
