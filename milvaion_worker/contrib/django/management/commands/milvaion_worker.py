"""`manage.py milvaion_worker`: `milvaion-worker run`, for the project's worker."""

import argparse
import os
import sys
from typing import Any

import click
from django.core.management import BaseCommand, CommandError

from milvaion_worker import ConfigurationError, cli
from milvaion_worker.cli.commands import run
from milvaion_worker.contrib.django.task_backend.discovery import tasks_in_queues

_APP = "milvaion_worker.contrib.django.worker"

# Every management command has a --version already, which prints Django's.
_FLAGS = [
    each for each in run.command.params if isinstance(each, click.Option) and each.name != "version"
]


class Command(BaseCommand):  # type: ignore[misc]
    help = "Take jobs from Milvaion until SIGTERM or Ctrl+C. A flag beats the settings."

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            "--queues",
            metavar="NAMES",
            help="Take only the tasks of these queues, separated by commas, and any --jobs.",
        )
        for flag in _FLAGS:
            form: dict[str, Any] = {"metavar": "VALUE"}
            if flag.is_flag:
                action = argparse.BooleanOptionalAction if flag.secondary_opts else "store_true"
                form = {"action": action}
            text = (flag.help or "").replace("%", "%%")
            parser.add_argument(*flag.opts, dest=flag.name, default=None, help=text, **form)

    def handle(self, *_arguments: str, **options: Any) -> None:
        try:
            if options["queues"]:
                names = [*tasks_in_queues(options["queues"]), options["jobs"]]
                options["jobs"] = ",".join(filter(None, names))
            words = [
                word for flag in _FLAGS for word in _arguments_for(flag, options[flag.name or ""])
            ]
            if options["reload"]:
                # The worker is then a new interpreter, which knows nothing of manage.py.
                os.environ["PYTHONPATH"] = os.pathsep.join(sys.path)
            sys.argv = [sys.argv[0], "run", _APP, *words]
            cli.main(sys.argv[1:], standalone_mode=False)
        except ConfigurationError as error:
            raise CommandError(str(error)) from None
        except click.ClickException as failure:
            raise CommandError(failure.message, returncode=failure.exit_code) from None


def _arguments_for(flag: click.Option, value: object) -> list[str]:
    if value is None:
        return []
    if flag.is_flag:
        return flag.opts[:1] if value else flag.secondary_opts[:1]
    return [f"{flag.opts[0]}={value}"]
