"""What a spawned process needs in order to build the worker's app again."""

import logging
import pickle
import sys
from dataclasses import dataclass
from typing import Any

from milvaion_worker.errors import ConfigurationError
from milvaion_worker.execution.log_relay import Route
from milvaion_worker.jobs.registration.app import App
from milvaion_worker.jobs.registration.origin import ImportContext, ModuleAddress
from milvaion_worker.jobs.registration.signature import Overrides, name_of

WHY_IMPORT = "With isolation='spawn', each job's process imports the app again"
_PASSED_OPTIONS = ("worker_id", "job_log_level", "health_port")


@dataclass(frozen=True, kw_only=True)
class Blueprint:
    """It travels as a pickle, which is safe in this direction: from the worker to its jobs."""

    modules: list[ModuleAddress]
    variable: tuple[ModuleAddress, str]
    statement: str
    import_contexts: list[ImportContext]
    argv: list[str]
    job_names: list[str]
    spawned_job_names: list[str]
    functions: list[str]
    overrides: bytes
    """A pickle of its own, since it can be read only once the app is imported."""
    options: dict[str, Any]
    """Those that a job's process needs, and that a flag or the main block may have changed."""
    is_logging_configured: bool
    log_route: Route
    local_rpc: str | None


def blueprint_of(app: App, log_route: Route) -> Blueprint:
    """Raises `ConfigurationError` for an app that no other interpreter could import."""
    if getattr(sys, "frozen", False):
        raise ConfigurationError(
            f"{WHY_IMPORT}, and a frozen program has no interpreter that could. "
            "Run the app with Python, or choose another isolation."
        )
    if not (variable := app.origin.variable()):
        raise ConfigurationError(
            f"{WHY_IMPORT}, but no module has this Worker. Create it at the top level of a file: "
            "worker = Worker(...), or worker = create_worker()."
        )
    return Blueprint(
        modules=app.origin.modules(),
        variable=variable,
        statement=app.origin.statement(),
        import_contexts=[make() for make in app.origin.import_contexts],
        argv=sys.argv,
        job_names=app.origin.job_names,
        spawned_job_names=[job.name for job in app.jobs.values() if job.isolation == "spawn"],
        functions=app.origin.functions,
        overrides=_pickled(app.overrides),
        options={name: getattr(app.options, name) for name in _PASSED_OPTIONS},
        is_logging_configured=logging.getLogger().hasHandlers(),
        log_route=log_route,
        local_rpc=app.local_rpc,
    )


def _pickled(overrides: Overrides) -> bytes:
    for factory, replacement in overrides.items():
        try:
            pickle.dumps((factory, replacement))
        except (pickle.PicklingError, AttributeError, TypeError):
            raise ConfigurationError(
                f"{WHY_IMPORT}, and could not import the override of {name_of(factory)}. Define "
                "both as functions at the top level of a module, or pass isolated=False."
            ) from None
    return pickle.dumps(dict(overrides))
