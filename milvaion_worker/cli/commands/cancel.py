"""`milvaion-worker cancel`: have Milvaion stop one run."""

import sys
from typing import Any

import click

from milvaion_worker.cli.failures import FAILED
from milvaion_worker.cli.output.live_view import status_name
from milvaion_worker.cli.output.reports import JSON_FLAG, print_json
from milvaion_worker.cli.output.terminal import echo
from milvaion_worker.cli.remote.connection import connected
from milvaion_worker.client.blocking import Client
from milvaion_worker.client.blocking_runs import Run
from milvaion_worker.client.workflow_runs import WorkflowRun
from milvaion_worker.errors import NotFoundError
from milvaion_worker.protocol.outcomes import Status


@click.command("cancel")
@click.argument("run_id", metavar="ID")
@JSON_FLAG
def command(run_id: str, as_json: bool) -> None:
    """Cancel a run of a job or of a workflow. Exits with 1 if it had ended in another way."""
    with connected() as client:
        run = _find(client, run_id)
        is_cancelled = run.cancel()
        status = status_name(Status.CANCELLED if is_cancelled else run.status())
    if as_json:
        print_json({"id": run.id, "cancelled": is_cancelled, "status": status})
    elif is_cancelled:
        echo(f"Cancelled {run.id}.")
    else:
        echo(f"{run.id} had already ended as {status}.", err=True)
    sys.exit(0 if is_cancelled else FAILED)


def _find(client: Client, run_id: str) -> Run[Any] | WorkflowRun:
    try:
        return client.get_run(run_id)
    except NotFoundError as no_run:
        try:
            return client.get_workflow_run(run_id)
        except NotFoundError:
            raise no_run from None
