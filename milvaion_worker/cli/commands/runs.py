"""`milvaion-worker runs`: the latest runs that Milvaion knows."""

from typing import Any

import click

from milvaion_worker.cli.output.live_view import status_name
from milvaion_worker.cli.output.reports import JSON_FLAG, Row, clock_time, print_json, print_table
from milvaion_worker.cli.output.terminal import echo
from milvaion_worker.cli.remote.connection import LIMIT_FLAG, WORKER_FLAG, connected
from milvaion_worker.client.blocking_runs import Run
from milvaion_worker.errors import NotFoundError
from milvaion_worker.options.fields import variable_text
from milvaion_worker.protocol.ids import time_of
from milvaion_worker.protocol.outcomes import Status

_STATUSES = {status_name(status).lower(): status for status in Status}
_STATUSES["canceled"] = Status.CANCELLED


def _status(text: str) -> Status:
    """As the dashboard spells it, or as `Status` does."""
    if (status := _STATUSES.get("".join(filter(str.isalpha, text.lower())))) is None:
        raise click.BadParameter(f"It must be one of {', '.join(map(status_name, Status))}.")
    return status


@click.command("runs")
@click.argument("job_name", metavar="[JOB]", required=False)
@click.option("--status", type=_status, metavar="STATUS", help="Such as Running or Failed.")
@LIMIT_FLAG
@WORKER_FLAG
@JSON_FLAG
def command(
    job_name: str | None, status: Status | None, limit: int, worker_id: str | None, as_json: bool
) -> None:
    """List the latest runs of one job or of all, newest first."""
    with connected(worker_id) as client:
        runs = client.runs(job_name, status, limit)
        listed = list(filter(None, (_facts(run, status) for run in runs)))
    if as_json:
        print_json(listed)
    elif listed:
        print_table(("ID", "JOB", "STATUS", "CREATED"), list(map(_row, listed)))
        if len(runs) == limit:
            echo("There may be more. Raise --limit to see them.", err=True)
    else:
        echo(_none_found(job_name, status, worker_id), err=True)


def _none_found(job_name: str | None, status: Status | None, worker_id: str | None) -> str:
    """Names the filters, since a forgotten variable can be one of them."""
    worker_id = worker_id or variable_text("MILVAION_WORKER_ID")
    state = "" if status is None else f" {status_name(status)}"
    job = f" of the job {job_name!r}" if job_name else ""
    worker = f" on the worker {worker_id!r}" if worker_id else ""
    return f"There are no{state} runs{job}{worker}."


def _facts(run: Run[Any], known_status: Status | None) -> dict[str, Any] | None:
    """`None` if the run has been deleted since it was listed."""
    try:
        status = run.status() if known_status is None else known_status
    except NotFoundError:
        return None
    return {
        "id": run.id,
        "job": run.job_name,
        "status": status_name(status),
        "created_at": time_of(run.id),
    }


def _row(run: dict[str, Any]) -> Row:
    return Row((run["id"], run["job"], run["status"], clock_time(run["created_at"])))
