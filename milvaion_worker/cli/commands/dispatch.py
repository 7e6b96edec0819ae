"""`milvaion-worker dispatch`: have Milvaion run one job."""

import sys

import click

from milvaion_worker.cli.arguments.durations import duration
from milvaion_worker.cli.arguments.job_data import DATA_FILE_FLAG, job_data
from milvaion_worker.cli.failures import FAILED
from milvaion_worker.cli.output.reports import (
    JSON_FLAG,
    outcome_facts,
    print_facts,
    print_json,
    print_run_id,
)
from milvaion_worker.cli.remote.connection import TIMEOUT_FLAG, WORKER_FLAG, connected, waiting_for
from milvaion_worker.cli.remote.run_progress import showing_progress
from milvaion_worker.protocol.outcomes import Status


@click.command("dispatch")
@click.argument("job_name", metavar="JOB")
@click.argument("json_text", metavar="[JSON]", required=False)
@DATA_FILE_FLAG
@click.option("--delay", type=duration, help="Run it later: seconds, or such as 20m.")
@click.option("--expires", type=duration, help="Cancel it if it has not started by then.")
@click.option("--max-attempts", type=int, help="In place of the job's own retries.")
@click.option("--idempotency-key", metavar="KEY", help="Of dispatches with this key, one runs.")
@click.option("--allow-secret-references", is_flag=True, help="Let {{secret:name}} be expanded.")
@click.option("--wait", is_flag=True, help="Wait for the outcome. Exits with 0 if it completed.")
@TIMEOUT_FLAG
@WORKER_FLAG
@JSON_FLAG
def command(
    job_name: str,
    json_text: str | None,
    data_file: str | None,
    delay: float | None,
    expires: float | None,
    max_attempts: int | None,
    idempotency_key: str | None,
    allow_secret_references: bool,
    wait: bool,
    timeout: float | None,
    worker_id: str | None,
    as_json: bool,
) -> None:
    """Have Milvaion run a job, and print the run's id."""
    data = job_data(json_text, data_file)
    with connected(worker_id) as client:
        run = client.dispatch(
            job_name,
            data,
            delay=delay,
            expires=expires,
            max_attempts=max_attempts,
            idempotency_key=idempotency_key,
            allow_secret_references=allow_secret_references,
        )
        if not wait and timeout is None:
            print_run_id(run.id, as_json)
            return
        with waiting_for(run.id), showing_progress(run):
            outcome = run.wait(timeout)
    original = {"duplicate_of": outcome.duplicate_of} if outcome.duplicate_of else {}
    (print_json if as_json else print_facts)({"id": run.id} | original | outcome_facts(outcome))
    sys.exit(0 if outcome.status is Status.COMPLETED else FAILED)
