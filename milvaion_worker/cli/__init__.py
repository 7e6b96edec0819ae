"""The `milvaion-worker` command. Each subcommand is the `command` of a module in `commands`."""

import importlib

import click

from milvaion_worker.options.fields import did_you_mean
from milvaion_worker.version import __version__

_MODULES = {
    "run": "run",
    "check": "check",
    "try": "try_job",
    "jobs": "jobs",
    "dev": "dev",
    "inspect": "inspect",
    "dispatch": "dispatch",
    "trigger": "trigger",
    "runs": "runs",
    "cancel": "cancel",
    "stats": "stats",
    "dead": "dead",
    "schedules": "schedules",
    "workflows": "workflows",
}


class _Commands(click.Group):
    """Imports only the command that is called: what `run` imports ends up in every job."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            ctx.fail(f"There is no command {cmd_name!r}.{did_you_mean(cmd_name, _MODULES)}")
        module = importlib.import_module(f"{__name__}.commands.{_MODULES[cmd_name]}")
        command: click.Command = module.command
        return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def main() -> None:
    """Run, try out and dispatch Milvaion jobs. APP is path.py, module or module:attribute."""
