"""`milvaion-worker schedules`: what the app declares, and how Milvaion differs from it."""

import itertools
from datetime import UTC, datetime, timedelta
from typing import Any

import click

from milvaion_worker.cli.arguments.durations import duration
from milvaion_worker.cli.arguments.loading import load_offline_worker, load_worker
from milvaion_worker.cli.failures import WRONG_CALL, Failure, explained
from milvaion_worker.cli.output.reports import JSON_FLAG, clock_time, print_json
from milvaion_worker.cli.output.terminal import echo, paint, reserve_stdout
from milvaion_worker.cli.remote.connection import client_errors_explained
from milvaion_worker.client.rest.api import Api
from milvaion_worker.client.rest.changes import Change, make_all, raise_first
from milvaion_worker.client.rest.http_pool import BlockingHttpPool
from milvaion_worker.client.rest.pruning import plan_pruning
from milvaion_worker.client.rest.sync import Sync, why_unsupported
from milvaion_worker.errors import PermissionDeniedError
from milvaion_worker.jobs.registration.app import App
from milvaion_worker.jobs.registration.schedule import Schedule
from milvaion_worker.jobs.running.coroutines import complete
from milvaion_worker.options.fields import variable_text
from milvaion_worker.options.worker import client_options_of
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
        # Milvaion's definitions are named by worker id, so a placeholder id is only safe offline.
        is_offline = not (sync or prune or variable_text("MILVAION_API_URL"))
        app = app_of((load_offline_worker if is_offline else load_worker)(app_name))
    report = _Report(app, is_shown=not as_json)
    if options := client_options_of(app.options):
        with explained(WRONG_CALL):
            api = Api(options, BlockingHttpPool(), _warn)
        with client_errors_explained():
            complete(_reconcile(api, app, report, sync, prune, timedelta(seconds=keep)))
        if not (report.changes or report.unsupported or as_json):
            echo("Milvaion is in line with the app.")
    elif sync or prune:
        raise Failure("The app has no api_url. Set MILVAION_API_URL and MILVAION_API_KEY.")
    else:
        echo("Set MILVAION_API_URL to see what would change in Milvaion.", err=True)
    if json_output:
        changes = report.changes if options else None
        facts = {"schedules": report.schedules, "changes": changes}
        print_json(facts | {"cannot_sync": report.unsupported}, json_output)


async def _reconcile(
    api: Api, app: App, report: "_Report", sync: bool, prune: bool, keep: timedelta
) -> None:
    if sync:
        await Sync(api, app).run(report.made)
    else:
        changes, report.unsupported = await Sync(api, app).plan()
        report.planned(changes, "--sync")
        if report.unsupported:
            _warn(why_unsupported(report.unsupported))
    if prune:
        raise_first(await make_all(api, await plan_pruning(api, app, keep), report.made))
        return
    try:
        report.planned(await plan_pruning(api, app, keep), "--prune")
    except PermissionDeniedError as error:
        # An API key meant for syncing may not be allowed to read dead jobs.
        _warn(f"Cannot tell what --prune would delete. {error}")


def _warn(text: str) -> None:
    echo(paint(text), err=True)


class _Report:
    """Prints each change at once, so that a later failure does not hide what was already done."""

    def __init__(self, app: App, *, is_shown: bool) -> None:
        self._is_shown = is_shown
        self.schedules = list(map(self._describe, app.schedules))
        self.changes: list[dict[str, Any]] = []
        self.unsupported: list[str] = []

    def made(self, change: Change) -> None:
        self._add(change, "Done:", done=True)

    def planned(self, changes: list[Change], flag: str) -> None:
        for change in changes:
            self._add(change, f"{flag} would", done=False)

    def _add(self, change: Change, lead: str, *, done: bool) -> None:
        facts = {"action": change.action, "name": change.name, "reason": change.reason}
        self.changes.append(facts | {"done": done})
        self._show(f"{lead} {change}")

    def _describe(self, schedule: Schedule) -> dict[str, Any]:
        runs = list(itertools.islice(schedule.times_after(datetime.now(UTC)), _RUNS_SHOWN))
        self._show(f"{schedule.title}  {schedule.cron.expression}  {schedule.zone}", bold=True)
        for due in runs:
            self._show(f"  {clock_time(due)}")
        return {
            "job": schedule.job_name,
            "name": schedule.name,
            "cron": schedule.cron.expression,
            "timezone": str(schedule.zone),
            "next_runs": runs,
        }

    def _show(self, line: str, *, bold: bool = False) -> None:
        if self._is_shown:
            echo(paint(line, bold=bold))
