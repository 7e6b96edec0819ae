"""A declared workflow as text, as JSON and as a Mermaid diagram, and the outcome of a run."""

import re
from collections.abc import Iterator
from typing import Any

from milvaion_worker.cli.output.live_view import status_name
from milvaion_worker.cli.output.reports import outcome_facts
from milvaion_worker.client.workflow_results import WorkflowResult
from milvaion_worker.jobs.workflows.workflow import Step, Workflow

_MAY_BE_MARKUP = re.compile(r"[^\w .,'=!?/()\[\]-]")


def declaration_facts(workflow: Workflow[Any]) -> dict[str, Any]:
    return {
        "name": workflow.name,
        "timeout": workflow._timeout,
        "cron": workflow._cron,
        "steps": list(map(_step_facts, workflow._steps.values())),
    }


def step_lines(facts: dict[str, Any]) -> Iterator[str]:
    width = max(len(step["name"]) for step in facts["steps"])
    for step in facts["steps"]:
        job = "/".join(filter(None, (step["worker_id"], step["job"])))
        notes = [
            job != step["name"] and f"runs {job}",
            step["reads"] and f"reads {', '.join(step['reads'])}",
            step["after"] and f"after {', '.join(step['after'])}",
            step["when"] and f"when {step['when']}",
            step["delay"] and f"waits {step['delay']} s",
        ]
        yield f"{step['name']:{width}}  {'; '.join(filter(None, notes))}".rstrip()


def mermaid_lines(workflow: Workflow[Any]) -> Iterator[str]:
    """A solid arrow leads to a step that reads, and a dotted one to a step that only waits."""
    ids = {name: f"s{number}" for number, name in enumerate(workflow._steps, 1)}
    yield "flowchart TD"
    yield f"    %% {_escaped(workflow.name)}"
    for name, step in workflow._steps.items():
        plan, entry = step._plan, ids[name]
        yield f'    {entry}["{_escaped(name)}"]'
        if plan.when is not None:
            entry = f"{entry}_when"
            yield f'    {entry}{{"{_escaped(repr(plan.when))}"}} -- yes --> {ids[name]}'
        yield from (f"    {ids[other]} --> {entry}" for other in plan.reads)
        yield from (
            f"    {ids[other]} -.-> {entry}" for other in plan.after if other not in plan.reads
        )


def workflow_facts(outcome: WorkflowResult) -> dict[str, Any]:
    steps = {name: outcome_facts(step) for name, step in outcome.steps.items()}
    ending = {"status": status_name(outcome.status), "error": outcome.error}
    return ending | {"failed_step": outcome.failed_step, "steps": steps}


def _step_facts(step: Step[Any]) -> dict[str, Any]:
    plan = step._plan
    return {
        "name": step._name,
        "job": plan.target.name,
        "worker_id": plan.target.worker_id,
        "reads": plan.reads,
        "after": plan.after,
        "when": None if plan.when is None else repr(plan.when),
        "delay": plan.delay,
    }


def _escaped(text: str) -> str:
    return _MAY_BE_MARKUP.sub(lambda found: f"#{ord(found[0])};", text)
