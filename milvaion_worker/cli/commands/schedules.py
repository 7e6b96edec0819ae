"""`milvaion-worker schedules`: what the app declares, and how Milvaion differs from it."""

import itertools
from datetime import UTC, datetime, timedelta
from typing import Any

import click

from milvaion_worker.cli.arguments.durations import duration
from milvaion_worker.cli.failures import WRONG_CALL, explained
from milvaion_worker.cli.output.change_log import ChangeLog
from milvaion_worker.cli.output.reports import JSON_FLAG, clock_time, print_json
from milvaion_worker.cli.output.terminal import reserve_stdout
from milvaion_worker.cli.remote.connection import client_errors_explained
from milvaion_worker.cli.remote.definitions import api_of, load_for_comparing, warn
from milvaion_worker.client.rest.api import Api
from milvaion_worker.client.rest.changes import make_all, raise_first
from milvaion_worker.client.rest.pruning import plan_pruning
from milvaion_worker.client.rest.sync import Sync, why_unsupported
from milvaion_worker.errors import PermissionDeniedError
from milvaion_worker.jobs.registration.app import App
from milvaion_worker.jobs.registration.schedule import Schedule
from milvaion_worker.jobs.running.coroutines import complete
from milvaion_worker.worker import app_of

_RUNS_SHOWN = 3


@click.command("schedules")
@click.argument("app_name", metavar="APP")
@click.option("--sync", is_flag=True, help="Create and update them. A worker must be running.")
@click.option("--prune", is_flag=True, help="Delete undeclared schedules and old delayed runs.")
@click.option("--keep", type=duration, default="1d", show_default=True, help="Of delayed runs.")
@JSON_FLAG
def command(app_name: str, sync: bool, prune: bool, keep: float, as_json: bool) -> None:
    """Show the app's schedules with their next runs, and what would change in Milvaion."""
    json_output = reserve_stdout() if as_json else None
    with explained(WRONG_CALL):
        app = app_of(load_for_comparing(app_name, will_change=sync or prune))
    log = ChangeLog(is_shown=not as_json)
    schedules = [_describe(schedule, log) for schedule in app.schedules]
    unsupported: list[str] = []
    if api := api_of(app, will_change=sync or prune):
        with client_errors_explained():
            unsupported = complete(_sync(api, app, log, sync))
            complete(_prune(api, app, log, prune, timedelta(seconds=keep)))
        if not (log.changes or unsupported):
            log.show("Milvaion is in line with the app.")
    if json_output:
        facts = {"schedules": schedules, "changes": log.changes if api else None}
        print_json(facts | {"cannot_sync": unsupported}, json_output)


async def _sync(api: Api, app: App, log: ChangeLog, is_wanted: bool) -> list[str]:
    """Returns the names of the schedules that this server cannot take."""
    if is_wanted:
        await Sync(api, app).run(log.made)
        return []
    changes, unsupported = await Sync(api, app).plan()
    log.planned(changes, "--sync")
    if unsupported:
        warn(why_unsupported(unsupported))
    return unsupported


async def _prune(api: Api, app: App, log: ChangeLog, is_wanted: bool, keep: timedelta) -> None:
    if is_wanted:
        raise_first(await make_all(api, await plan_pruning(api, app, keep), log.made))
        return
    try:
        log.planned(await plan_pruning(api, app, keep), "--prune")
    except PermissionDeniedError as error:
        # An API key meant for syncing may not be allowed to read dead jobs.
        warn(f"Cannot tell what --prune would delete. {error}")


def _describe(schedule: Schedule, log: ChangeLog) -> dict[str, Any]:
    runs = list(itertools.islice(schedule.times_after(datetime.now(UTC)), _RUNS_SHOWN))
    log.show(f"{schedule.title}  {schedule.cron.expression}  {schedule.zone}", bold=True)
    for due in runs:
        log.show(f"  {clock_time(due)}")
    return {
        "job": schedule.job_name,
        "name": schedule.name,
        "cron": schedule.cron.expression,
        "timezone": str(schedule.zone),
        "next_runs": runs,
    }
