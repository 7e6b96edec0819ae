"""A flag for each worker option that has a variable and is no secret."""

import dataclasses
import os
from collections.abc import Mapping

import click

from milvaion_worker.cli.arguments.loading import load_worker
from milvaion_worker.cli.failures import FAILED, WRONG_CALL, explained
from milvaion_worker.options import WorkerOptions, kinds
from milvaion_worker.options.fields import OptionInfo, checked
from milvaion_worker.worker import Worker

Flags = Mapping[str, str | bool | None]
"""By option name. `None` for a flag that was not given."""


def option_flags() -> list[click.Parameter]:
    # Anyone on the machine can read a command line, so secrets stay in variables.
    return [
        _flag(info) for info in WorkerOptions.describe() if info.variables and not info.kind.mask
    ]


def load_with_flags(app: str, flags: Flags) -> Worker:
    """A flag beats both its variable and the value in the app's code."""
    changes = {}
    with explained(WRONG_CALL):
        for info in WorkerOptions.describe():
            if (given := flags.get(info.name)) is not None:
                changes[info.name] = checked(
                    f"--{_dashed(info)}", str(given), info.kind, from_text=True
                )
                # The app's from_env() runs on import, and may need this value.
                os.environ[info.variables[0]] = str(given)
    with explained(FAILED):
        worker = load_worker(app)
        worker.options = dataclasses.replace(worker.options, **changes)
    return worker


def _flag(info: OptionInfo) -> click.Option:
    name, variable = _dashed(info), info.variables[0]
    if info.kind.expected == kinds.FLAG.expected:
        return click.Option(
            [f"--{name}/--no-{name}", info.name], default=None, help=f"[{variable}]"
        )
    expected = info.kind.expected
    help_text = f"{expected[0].upper()}{expected[1:]}. [{variable}]"
    return click.Option([f"--{name}", info.name], metavar="VALUE", help=help_text)


def _dashed(info: OptionInfo) -> str:
    return info.name.replace("_", "-")
