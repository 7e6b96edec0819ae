"""`milvaion-worker try`: run one job with no broker."""

import json
import sys

import click
import msgspec

from milvaion_worker.cli.debugging import debuggable, terminal_restored
from milvaion_worker.cli.failures import FAILED, WRONG_CALL, Failure, explained
from milvaion_worker.cli.job_data import job_data
from milvaion_worker.cli.live_view import LiveView, status_name
from milvaion_worker.cli.loading import load_offline_worker
from milvaion_worker.cli.terminal import reserve_stdout
from milvaion_worker.cli.trial import Trial
from milvaion_worker.protocol.outcomes import Status
from milvaion_worker.scheduling.embedded import OFFLINE, find_job
from milvaion_worker.worker import app_of, warmed_app


@click.command("try")
@click.argument("app_name", metavar="APP")
@click.argument("job_name", metavar="JOB")
@click.argument("json_text", metavar="[JSON]", required=False)
@click.option("--data-file", metavar="FILE", help="Read the JSON from a file, or - for stdin.")
@click.option("--wait", is_flag=True, help="Sit out the waits before retries and after Defer.")
@click.option("--json", "as_json", is_flag=True, help="Print the outcome as JSON, for scripts.")
@click.option("--in-process", is_flag=True, help="Do not fork or time out, for breakpoint().")
def command(
    app_name: str,
    job_name: str,
    json_text: str | None,
    data_file: str | None,
    wait: bool,
    as_json: bool,
    in_process: bool,
) -> None:
    """Run one job to its end, with no broker. Ctrl+C cancels it.

    Exits with 0 if the job completed, 1 for any other outcome, and 2 if it could not be tried.
    """
    data = job_data(json_text, data_file)
    json_output = reserve_stdout() if as_json else None
    worker = load_offline_worker(app_name)
    with explained(WRONG_CALL):
        if (cold := app_of(worker)).jobs:
            find_job(cold, job_name)  # A misspelt name should not wait for a model to load.
        app = warmed_app(worker, **OFFLINE)
        app = debuggable(app) if in_process else app

    job = app[job_name]
    view = LiveView(skips_waits=not wait, err=as_json)
    trial = Trial(app, job, view, skip_waits=not wait)
    try:
        with terminal_restored():
            run = trial.carry_out(data)
        outcome = run.wait()
    except RuntimeError as error:  # The worker could not go on.
        raise Failure(str(error), FAILED) from None

    if json_output:
        report = {
            "job": job.name,
            "status": status_name(outcome.status),
            "result": outcome.result,
            "error": outcome.error,
            "attempts": trial.attempts,
            "logs": msgspec.to_builtins(run.logs()),
        }
        with json_output:
            print(json.dumps(report), file=json_output)
    elif (result := outcome.result) is not None:
        text = result if isinstance(result, str) else json.dumps(result, ensure_ascii=False)
        view.say(job.name, "result", text, "green")
    sys.exit(0 if outcome.status is Status.COMPLETED else FAILED)
