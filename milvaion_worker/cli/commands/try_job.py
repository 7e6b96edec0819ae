"""`milvaion-worker try`: run one job and its follow-ups with no broker."""

import sys
from contextlib import closing
from typing import Any

import click

from milvaion_worker.cli.arguments.job_data import DATA_FILE_FLAG, job_data
from milvaion_worker.cli.arguments.loading import load_offline_worker
from milvaion_worker.cli.failures import FAILED, WRONG_CALL, Failure, explained
from milvaion_worker.cli.local.debugging import debuggable, terminal_restored
from milvaion_worker.cli.local.single_run import RunReport, SingleRun
from milvaion_worker.cli.output.live_view import LiveView
from milvaion_worker.cli.output.reports import JSON_FLAG, outcome_facts, print_json, text_for
from milvaion_worker.cli.output.terminal import reserve_stdout
from milvaion_worker.errors import ConfigurationError
from milvaion_worker.jobs.data.dispatch_data import dispatch_data
from milvaion_worker.local_scheduler.embedded_worker import OFFLINE
from milvaion_worker.local_scheduler.messages import find_job
from milvaion_worker.worker import warmed_app


@click.command("try")
@click.argument("app_name", metavar="APP")
@click.argument("job_name", metavar="JOB")
@click.argument("json_text", metavar="[JSON]", required=False)
@DATA_FILE_FLAG
@click.option("--wait", is_flag=True, help="Sit out the waits before retries and after Defer.")
@JSON_FLAG
@click.option("--in-process", is_flag=True, help="Use a thread with no timeout, for breakpoint().")
def command(
    app_name: str,
    job_name: str,
    json_text: str | None,
    data_file: str | None,
    wait: bool,
    as_json: bool,
    in_process: bool,
) -> None:
    """Run one job and its follow-ups to their end, with no broker. Ctrl+C cancels them.

    Exits with 0 if all that ran completed, 1 for any other outcome, and 2 if it could not be tried.
    """
    with explained(WRONG_CALL):
        raw_data = dispatch_data(job_data(json_text, data_file), allow_secret_references=True)
    json_output = reserve_stdout() if as_json else None
    worker = load_offline_worker(app_name)
    with explained(WRONG_CALL):
        app = warmed_app(worker, in_process=in_process, **OFFLINE)
        app = debuggable(app) if in_process else app
        job = find_job(app, job_name)

    view = LiveView(skips_waits=not wait, err=as_json)
    single_run = SingleRun(app, job, view, skip_waits=not wait)
    try:
        with terminal_restored(), closing(view):
            runs = single_run.run(raw_data)
    except ConfigurationError as refusal:
        raise Failure(str(refusal)) from None
    except RuntimeError as error:  # The worker could not go on.
        raise Failure(str(error), FAILED) from None

    if json_output:
        first, *follow_ups = map(_facts, runs)
        print_json(first | {"follow_ups": follow_ups}, json_output)
    else:
        for run in runs:
            if run.outcome.result is not None:
                view.say(run.job_name, "result", text_for(run.outcome.result), "green")
    sys.exit(0 if single_run.has_succeeded(runs) else FAILED)


def _facts(run: RunReport) -> dict[str, Any]:
    history = {"attempts": run.attempts, "logs": run.logs}
    return {"job": run.job_name} | outcome_facts(run.outcome) | history
