"""`milvaion-worker run`: the production entry."""

import os
import signal
import sys

import click

from milvaion_worker.cli.arguments.option_flags import load_with_flags, option_flags
from milvaion_worker.cli.failures import FAILED, WRONG_CALL, Failure, explained
from milvaion_worker.options.extras import require_extra
from milvaion_worker.runtime.telemetry.stderr_log import json_error, wants_json


@click.command("run", params=option_flags())
@click.argument("app")
@click.option("--reload", is_flag=True, help="Restart when a Python file changes. For development.")
def command(app: str, reload: bool, **flags: str | bool | None) -> None:
    """Take jobs from Milvaion until SIGTERM or Ctrl+C.

    A flag beats both its variable and the value in the app. Options that can hold a secret, such
    as MILVAION_RABBITMQ_URL and MILVAION_REDIS_URL, have no flag.
    """
    if reload:
        with explained(WRONG_CALL):
            require_extra("reload", "watchfiles", "--reload")
        from milvaion_worker.cli.reload import Reloader

        words = sys.argv[sys.argv.index("run") :]
        sys.exit(Reloader([word for word in words if word != "--reload"]).run(app))
    # PID 1 gets only the signals that it handles, so a stop while the app loads would be lost.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    try:
        worker = load_with_flags(app, flags)
        with explained(FAILED):
            worker.run()
    except Failure as failure:
        with explained(FAILED):
            if not wants_json():
                raise
        click.echo(json_error(failure.message), err=True)
        sys.exit(failure.exit_code)
