"""`milvaion-worker workflows`: what the app declares, and how Milvaion differs from it."""

from typing import Any

import click

from milvaion_worker.cli.arguments.loading import load_offline_worker
from milvaion_worker.cli.failures import WRONG_CALL, Failure, explained
from milvaion_worker.cli.output.change_log import ChangeLog
from milvaion_worker.cli.output.reports import JSON_FLAG, print_json
from milvaion_worker.cli.output.terminal import echo, reserve_stdout
from milvaion_worker.cli.output.workflow_view import declaration_facts, mermaid_lines, step_lines
from milvaion_worker.cli.remote.connection import client_errors_explained
from milvaion_worker.cli.remote.definitions import api_of, load_for_comparing
from milvaion_worker.client.rest.api import Api
from milvaion_worker.client.rest.workflows import pruning
from milvaion_worker.client.rest.workflows.sync import WorkflowSync
from milvaion_worker.jobs.registration.app import App
from milvaion_worker.jobs.running.coroutines import complete
from milvaion_worker.worker import app_of


@click.command("workflows")
@click.argument("app_name", metavar="APP")
@click.option("--sync", is_flag=True, help="Make them current. Their workers must be running.")
@click.option("--prune", is_flag=True, help="Delete old versions and undeclared ones, with runs.")
@click.option("--mermaid", is_flag=True, help="Only print a Mermaid diagram of each.")
@JSON_FLAG
def command(app_name: str, sync: bool, prune: bool, mermaid: bool, as_json: bool) -> None:
    """Show the app's workflows with their steps, and what would change in Milvaion."""
    if mermaid:
        if sync or prune or as_json:
            raise Failure("--mermaid prints diagrams and nothing else. Give it no other flag.")
        _print_diagrams(app_name)
        return
    json_output = reserve_stdout() if as_json else None
    with explained(WRONG_CALL):
        worker = load_for_comparing(app_name, will_change=sync or prune)
        app = app_of(worker)
    log = ChangeLog(is_shown=not as_json)
    workflows = list(map(declaration_facts, worker._workflows.values()))
    for facts in workflows:
        _show(facts, log)
    if not workflows:
        log.show("The app has no workflows.")
    if api := api_of(app, will_change=sync or prune):
        with client_errors_explained():
            complete(_reconcile(api, app, log, sync, prune))
        if not log.changes:
            log.show("Milvaion is in line with the app.")
    if json_output:
        print_json({"workflows": workflows, "changes": log.changes if api else None}, json_output)


def _print_diagrams(app_name: str) -> None:
    output = reserve_stdout()  # What the app prints as it loads would spoil the diagram.
    worker = load_offline_worker(app_name)
    with explained(WRONG_CALL):
        app_of(worker)
    if not worker._workflows:
        echo("The app has no workflows.", err=True)
    diagrams = (
        "\n".join(mermaid_lines(workflow)) + "\n" for workflow in worker._workflows.values()
    )
    print("\n".join(diagrams), end="", file=output, flush=True)


def _show(facts: dict[str, Any], log: ChangeLog) -> None:
    cron = f"  cron {facts['cron']} UTC" if facts["cron"] else ""
    log.show(f"{facts['name']}  timeout {facts['timeout']} s{cron}", bold=True)
    for line in step_lines(facts):
        log.show(f"  {line}")


async def _reconcile(api: Api, app: App, log: ChangeLog, sync: bool, prune: bool) -> None:
    if sync:
        await WorkflowSync(api, app).run(log.made)
    else:
        log.planned(await WorkflowSync(api, app).plan(), "--sync")
    removals = await pruning.plan_pruning(api.workflows, app)
    if not prune:
        log.planned((removal.change for removal in removals), "--prune")
        return
    async for removal, is_removed in pruning.prune(api.workflows, removals):
        if is_removed:
            log.made(removal.change)
        else:
            log.kept(removal.change, "A run is open")
