"""`milvaion-worker trigger`: have Milvaion run one workflow."""

import sys
from contextlib import closing

import click

from milvaion_worker.cli.arguments.job_data import DATA_FILE_FLAG, job_data
from milvaion_worker.cli.failures import FAILED
from milvaion_worker.cli.output.live_view import LiveView
from milvaion_worker.cli.output.reports import JSON_FLAG, print_facts, print_json, print_run_id
from milvaion_worker.cli.output.workflow_view import workflow_facts
from milvaion_worker.cli.remote.connection import TIMEOUT_FLAG, WORKER_FLAG, connected, waiting_for
from milvaion_worker.client.workflow_results import StepResults, WorkflowResult
from milvaion_worker.client.workflow_runs import WorkflowRun
from milvaion_worker.jobs.running.coroutines import complete
from milvaion_worker.protocol.outcomes import Status


@click.command("trigger")
@click.argument("name", metavar="NAME")
@click.argument("json_text", metavar="[JSON]", required=False)
@DATA_FILE_FLAG
@click.option("--wait", is_flag=True, help="Show each step as it goes. Exits with 0 on success.")
@TIMEOUT_FLAG
@WORKER_FLAG
@JSON_FLAG
def command(
    name: str,
    json_text: str | None,
    data_file: str | None,
    wait: bool,
    timeout: float | None,
    worker_id: str | None,
    as_json: bool,
) -> None:
    """Have Milvaion run a workflow with the JSON as its input, and print the run's id."""
    given = job_data(json_text, data_file)
    with connected(worker_id) as client:
        run = client.trigger(name, given)
        if not wait and timeout is None:
            print_run_id(run.id, as_json)
            return
        with waiting_for(run.id):
            outcome = _watch(run, timeout)
    facts = workflow_facts(outcome)
    if as_json:
        print_json({"id": run.id} | facts)
    else:
        results = {f"{name} result": step["result"] for name, step in facts["steps"].items()}
        print_facts({"id": run.id, "status": facts["status"], "error": facts["error"]} | results)
    sys.exit(0 if outcome.status is Status.COMPLETED else FAILED)


def _watch(run: WorkflowRun, timeout: float | None) -> WorkflowResult:
    view = LiveView(err=True)
    shown: dict[str, Status] = {}

    def show_changes(steps: StepResults) -> None:
        view.make_room_for(steps)
        for name, step in steps.items():
            if step.status is not shown.get(name, Status.QUEUED):
                shown[name] = step.status
                view.say_status(name, step.status)

    with closing(view):
        return complete(run._run._watch(timeout, show_changes))
