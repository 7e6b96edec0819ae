"""Checks a workflow against the worker that includes it, once all jobs are registered."""

import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from milvaion_worker.errors import ConfigurationError
from milvaion_worker.jobs.registration.definition import JobDefinition
from milvaion_worker.jobs.workflows.compiler import compile_workflow
from milvaion_worker.jobs.workflows.fields import Field
from milvaion_worker.jobs.workflows.graph import Graph
from milvaion_worker.jobs.workflows.job_types import Declaration, check_data, result_shape
from milvaion_worker.jobs.workflows.refusals import refusal
from milvaion_worker.jobs.workflows.shapes import ANY
from milvaion_worker.jobs.workflows.step_data import read_step_data, with_fields
from milvaion_worker.jobs.workflows.workflow import StepPlan, Workflow
from milvaion_worker.options.fields import did_you_mean


def resolve_workflow(
    workflow: Workflow[Any], jobs: Mapping[str, JobDefinition], worker_id: str
) -> Graph:
    """`jobs` are by lower-cased name. Steps take their spelling, since Milvaion minds case."""
    if not workflow._steps:
        problem = "It has no steps. Add one with step()."
        raise refusal(f"declare the workflow {workflow.name!r}", problem, workflow._location)

    graph = compile_workflow(workflow)
    names: dict[str, str] = {}
    results: dict[str, Field] = {}
    for name, step in workflow._steps.items():
        plan = step._plan
        try:
            job = _own_job(plan, jobs) if plan.target.worker_id in (None, worker_id) else None
            if results.keys() & plan.reads or job not in (None, plan.target.declaration):
                _check_again(plan, job or plan.target.declaration, results)
        except ConfigurationError as error:
            raise refusal(
                f"add the step {name!r} to {workflow.name!r}", error, plan.location
            ) from None
        names[name] = job.name if job else plan.target.name
        if job not in (None, plan.target.declaration) and (shape := result_shape(job)) != ANY:
            results[name] = Field(workflow, step, shape)
    nodes = (
        replace(node, job=node.job._replace(name=names[node.name])) if node.job else node
        for node in graph.nodes
    )
    return replace(graph, nodes=tuple(nodes))


def _own_job(plan: StepPlan, jobs: Mapping[str, JobDefinition]) -> JobDefinition:
    if job := jobs.get(plan.target.name.lower()):
        return job
    hint = did_you_mean(plan.target.name, [job.name for job in jobs.values()])
    raise ConfigurationError(
        f"The worker has no job {plan.target.name!r}.{hint} Include its Jobs, or name "
        "another worker with JobRef(..., worker_id=...)."
    )


def _check_again(plan: StepPlan, job: Declaration, results: Mapping[str, Field]) -> None:
    """`results` has the steps whose handlers were unknown at the declaration, with their types."""

    def retyped(field: Field) -> Field:
        if field._step is None or field._step._name not in results:
            return field
        try:
            return functools.reduce(Field._inner, field._keys, results[field._step._name])
        except ConfigurationError as error:
            raise ConfigurationError(f"It reads {field!r}. {error}") from None

    for field in plan.data.bindings.values():
        retyped(field)
    for comparison in plan.when._comparisons if plan.when is not None else ():
        retyped(comparison.field)._comparison(comparison.operator, comparison.constant)
    data = with_fields(plan.data.declared, retyped)
    check_data(read_step_data(data, allow_secret_references=True), job)
