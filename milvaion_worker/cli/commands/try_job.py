"""`milvaion-worker try`: run one job or workflow and its follow-ups with no broker."""

import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import click

from milvaion_worker.cli.arguments.job_data import DATA_FILE_FLAG, job_data
from milvaion_worker.cli.arguments.loading import load_offline_worker
from milvaion_worker.cli.failures import FAILED, WRONG_CALL, Failure, explained
from milvaion_worker.cli.local.debugging import debuggable, terminal_restored
from milvaion_worker.cli.local.single_run import RunReport, SingleRun
from milvaion_worker.cli.output.live_view import LiveView
from milvaion_worker.cli.output.reports import JSON_FLAG, outcome_facts, print_json, text_for
from milvaion_worker.cli.output.terminal import lines_of, reserve_stdout
from milvaion_worker.cli.output.workflow_view import workflow_facts
from milvaion_worker.client.workflow_runs import checked_input
from milvaion_worker.errors import ConfigurationError
from milvaion_worker.jobs.data.dispatch_data import JsonText, dispatch_data
from milvaion_worker.jobs.registration.app import App, Job
from milvaion_worker.jobs.workflows.graph import Graph
from milvaion_worker.local_scheduler.embedded_worker import OFFLINE
from milvaion_worker.options.fields import hint_among
from milvaion_worker.protocol.outcomes import Status
from milvaion_worker.worker import warmed_app


@click.command("try")
@click.argument("app_name", metavar="APP")
@click.argument("name", metavar="NAME")
@click.argument("json_text", metavar="[JSON]", required=False)
@DATA_FILE_FLAG
@click.option("--wait", is_flag=True, help="Sit out the waits before retries and after Defer.")
@click.option("--workflow", "is_workflow", is_flag=True, help="If a job has the same name.")
@JSON_FLAG
@click.option("--in-process", is_flag=True, help="Use a thread with no timeout, for breakpoint().")
def command(
    app_name: str,
    name: str,
    json_text: str | None,
    data_file: str | None,
    wait: bool,
    is_workflow: bool,
    as_json: bool,
    in_process: bool,
) -> None:
    """Run one job or workflow and its follow-ups to their end, with no broker. Ctrl+C cancels.

    Exits with 0 if all that ran completed, 1 for any other outcome, and 2 if it could not be tried.
    """
    with explained(WRONG_CALL):
        raw_data = dispatch_data(job_data(json_text, data_file), allow_secret_references=True)
    json_output = reserve_stdout() if as_json else None
    worker = load_offline_worker(app_name)
    with explained(WRONG_CALL):
        app = warmed_app(worker, in_process=in_process, **OFFLINE)
        app = debuggable(app) if in_process else app
        graph = _workflow_named(name, app, is_workflow)
        if graph:
            checked_input(worker._workflows[name.lower()], JsonText(raw_data))

    view = LiveView(skips_waits=not wait, err=as_json)
    single_run = SingleRun(app, view, skip_waits=not wait)
    if graph:
        facts, has_succeeded = _try_workflow(graph, raw_data, single_run, view, as_json)
    else:
        facts, has_succeeded = _try_job(app[name], raw_data, single_run, view, as_json)
    if json_output:
        print_json(facts, json_output)
    sys.exit(0 if has_succeeded else FAILED)


def _workflow_named(name: str, app: App, is_workflow: bool) -> Graph | None:
    """`None` if the name is a job's."""
    graphs = {graph.name.lower(): graph for graph in app.workflows}
    if app.find(name) and not is_workflow:
        return None
    if name.lower() in graphs:
        return graphs[name.lower()]
    known = [graph.name for graph in app.workflows]
    known += [] if is_workflow else [job.name for job in app.jobs.values()]
    kind = "workflow" if is_workflow else "job or workflow" if graphs else "job"
    raise ConfigurationError(f"The worker has no {kind} {name!r}.{hint_among(name, known)}")


def _try_job(
    job: Job, raw_data: str, single_run: SingleRun, view: LiveView, as_json: bool
) -> tuple[dict[str, Any], bool]:
    with _running(view):
        first, *follow_ups = single_run.run_job(job, raw_data)
    for run in () if as_json else (first, *follow_ups):
        _show_result(run.job_name, run.outcome.result, view)
    has_completed = first.outcome.status is Status.COMPLETED
    facts = _facts(first) | {"follow_ups": list(map(_facts, follow_ups))}
    return facts, has_completed and single_run.have_succeeded(follow_ups)


def _try_workflow(
    graph: Graph, raw_input: str, single_run: SingleRun, view: LiveView, as_json: bool
) -> tuple[dict[str, Any], bool]:
    with _running(view):
        outcome, runs = single_run.run_workflow(graph, raw_input)
    by_id = {run.id: run for run in runs}
    facts: dict[str, Any] = {"workflow": graph.name} | workflow_facts(outcome)
    for name, step in outcome.steps.items():
        run = by_id.pop(step.run_id, None)
        facts["steps"][name] |= _history(run) if run else {"attempts": 0, "logs": []}
        _show_result(name, None if as_json else step.result, view)
    # What is left of a step is a run that ended in `RetryAfter`, which a later run has replaced.
    follow_ups = [run for run in by_id.values() if run.is_follow_up]
    for run in () if as_json else follow_ups:
        _show_result(run.job_name, run.outcome.result, view)
    view.say_status(graph.name, outcome.status, lines_of(outcome.error or "")[0])
    facts["follow_ups"] = list(map(_facts, follow_ups))
    return facts, outcome.status is Status.COMPLETED and single_run.have_succeeded(follow_ups)


@contextmanager
def _running(view: LiveView) -> Iterator[None]:
    try:
        with terminal_restored(), closing(view):
            yield
    except ConfigurationError as refusal:
        raise Failure(str(refusal)) from None
    except RuntimeError as error:  # The worker could not go on.
        raise Failure(str(error), FAILED) from None


def _show_result(name: str, result: Any, view: LiveView) -> None:
    if result is not None:
        view.say(name, "result", text_for(result), "green")


def _facts(run: RunReport) -> dict[str, Any]:
    return {"job": run.job_name} | outcome_facts(run.outcome) | _history(run)


def _history(run: RunReport) -> dict[str, Any]:
    return {"attempts": run.attempts, "logs": run.logs}
