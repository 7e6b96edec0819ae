"""`milvaion-worker run`: the production entry."""

import click

from milvaion_worker.cli.failures import FAILED, explained
from milvaion_worker.cli.option_flags import load_with_flags, option_flags


@click.command("run", params=option_flags())
@click.argument("app")
def command(app: str, **flags: str | bool | None) -> None:
    """Take jobs from Milvaion until SIGTERM or Ctrl+C.

    A flag beats both its variable and the value in the app. Options that can hold a secret, such
    as MILVAION_RABBITMQ_URL and MILVAION_REDIS_URL, have no flag.
    """
    worker = load_with_flags(app, flags)
    with explained(FAILED):
        worker.run()
