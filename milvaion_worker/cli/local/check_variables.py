"""The part of `milvaion-worker check` that finds variables which are set and have no effect."""

import os
from collections.abc import Iterator
from datetime import timedelta

from milvaion_worker.errors import ConfigurationError
from milvaion_worker.options import KafkaOptions, WorkerOptions
from milvaion_worker.options.client import ClientOptions
from milvaion_worker.options.fields import OptionInfo, Options, did_you_mean, read_variable
from milvaion_worker.runtime.telemetry.stderr_log import LOG_VARIABLES
from milvaion_worker.transports.findings import Finding


def find_misspelt() -> Iterator[Finding]:
    described = (*WorkerOptions.describe(), *KafkaOptions.describe(), *ClientOptions.describe())
    known = {*LOG_VARIABLES, *(variable for info in described for variable in info.variables)}
    for name in sorted(os.environ.keys() - known):
        meant = f"{name}_SECONDS" if f"{name}_SECONDS" in known else name
        # Warn only of near misses: Kubernetes and the app may set other MILVAION_ variables.
        if name.startswith("MILVAION_") and (hint := did_you_mean(meant, known, cutoff=0.85)):
            yield Finding("warn", "options", f"The worker does not read {name}.{hint}")


def find_overridden(options: WorkerOptions) -> Iterator[Finding]:
    """A flag is never found, since it sets its variable too."""
    groups: list[Options] = [options, options.kafka] if options.transport == "kafka" else [options]
    for group in groups:
        for info in group.describe():
            value, variable = getattr(group, info.name), info.variable_in_use()
            if variable and not _agrees(variable, info, value):
                used = "another value" if info.kind.mask and value else repr(value)
                yield Finding(
                    "warn",
                    "options",
                    f"{variable} is set, but has no effect on the worker: the app's code uses "
                    f"{used} for {info.name}. To use the variable, let {type(group).__name__}"
                    ".from_env() read it, without an argument of that name.",
                )


def _agrees(variable: str, info: OptionInfo, value: object) -> bool:
    try:
        return _comparable(read_variable(variable, info.kind)) == _comparable(value)
    except ConfigurationError:
        return False


def _comparable(value: object) -> object:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.total_seconds() if isinstance(value, timedelta) else value
