"""`milvaion-worker dev`: the worker and its schedules, with no broker."""

from datetime import UTC, datetime
from typing import TextIO

import click
import msgspec

from milvaion_worker.cli.arguments.loading import load_offline_worker
from milvaion_worker.cli.failures import FAILED, WRONG_CALL, explained
from milvaion_worker.cli.local.live_session import LiveSession
from milvaion_worker.cli.output.live_view import LiveView, status_name
from milvaion_worker.cli.output.reports import JSON_FLAG, clock_time, print_json
from milvaion_worker.cli.output.terminal import echo, reserve_stdout
from milvaion_worker.events import JobEvent
from milvaion_worker.local_scheduler.embedded import OFFLINE
from milvaion_worker.worker import warmed_app


@click.command("dev")
@click.argument("app_name", metavar="APP")
@JSON_FLAG
def command(app_name: str, as_json: bool) -> None:
    """Run the app's schedules with no broker, and show each job as it goes.

    Ctrl+C lets running jobs finish, and a second one stops them.
    """
    json_output = reserve_stdout() if as_json else None
    worker = load_offline_worker(app_name)
    with explained(WRONG_CALL):
        app = warmed_app(worker, **OFFLINE)
    view = LiveView([job.name for job in app.jobs.values()], err=as_json)
    for schedule in app.schedules:
        due = next(schedule.times_after(datetime.now(UTC)))
        view.say(schedule.job_name, "Next run", clock_time(due), "cyan")
    if not app.schedules:
        echo("Nothing will run: the app has no worker.schedule(). Use `try` for one job.", err=True)

    with explained(WRONG_CALL):
        session = LiveSession(app, skip_waits=False, is_endless=True)
    session.scheduler.fire_schedules()
    with explained(FAILED):
        session.show_until(
            session.scheduler.stopped.exception,
            (lambda event: _print_event(event, json_output)) if json_output else view.show,
            session.scheduler.on_signal,
        )


def _print_event(event: JobEvent, output: TextIO) -> None:
    fields = {"event": type(event).__name__} | msgspec.to_builtins(event)
    if status := getattr(event, "status", None):
        fields["status"] = status_name(status)
    print_json(fields, output)
