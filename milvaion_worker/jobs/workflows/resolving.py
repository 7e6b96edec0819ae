"""Checks a workflow against the worker that includes it, once all jobs are registered."""

import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from milvaion_worker.errors import ConfigurationError
from milvaion_worker.jobs.registration.definition import JobDefinition
from milvaion_worker.jobs.registration.target import Target
from milvaion_worker.jobs.workflows.compiler import compile_workflow
from milvaion_worker.jobs.workflows.fields import Field
from milvaion_worker.jobs.workflows.graph import Graph, JobName, Node
from milvaion_worker.jobs.workflows.job_types import fit_data, result_shape
from milvaion_worker.jobs.workflows.refusals import refusal
from milvaion_worker.jobs.workflows.shapes import ANY, Shape
from milvaion_worker.jobs.workflows.step_data import StepData, read_step_data, with_fields
from milvaion_worker.jobs.workflows.workflow import StepPlan, Workflow
from milvaion_worker.options.fields import did_you_mean


def resolve_workflow(
    workflow: Workflow[Any], jobs: Mapping[str, JobDefinition], worker_id: str
) -> Graph:
    """`jobs` are by lower-cased name. Steps take their spelling, since Milvaion minds case."""
    if not workflow._steps:
        problem = "It has no steps. Add one with step()."
        raise refusal(f"declare the workflow {workflow.name!r}", problem, workflow._location)

    results: dict[str, Field] = {}

    def resolved(node: Node) -> Node:
        if not node.job:
            return node
        step = workflow._steps[node.name]
        plan, is_own = step._plan, node.job.worker_id in (None, worker_id)
        try:
            target = Target.of(_own_job(plan, jobs)) if is_own else plan.target
            is_new = target.declaration is not plan.target.declaration
            if is_new or results.keys() & plan.reads:
                node = replace(node, nulls=fit_data(_read_again(plan, results), target))
        except ConfigurationError as error:
            action = f"add the step {node.name!r} to {workflow.name!r}"
            raise refusal(action, error, plan.location) from None
        if is_new and _is_more_precise(shape := result_shape(target.declaration), step._root):
            results[node.name] = Field(workflow, step, shape)
        return replace(node, job=JobName(plan.target.worker_id, target.name))

    graph = compile_workflow(workflow)
    return replace(graph, nodes=tuple(map(resolved, graph.nodes)))


def _is_more_precise(of_handler: Shape, declared: Shape) -> bool:
    """A `JobRef` may name the fields of a result that its handler calls only a dict."""
    is_open = any(choice.kind == "any" or choice.rest == ANY for choice in of_handler.choices)
    return declared == ANY or not is_open


def _own_job(plan: StepPlan, jobs: Mapping[str, JobDefinition]) -> JobDefinition:
    if job := jobs.get(plan.target.name.lower()):
        return job
    hint = did_you_mean(plan.target.name, [job.name for job in jobs.values()])
    raise ConfigurationError(
        f"The worker has no job {plan.target.name!r}.{hint} Include its Jobs, or name "
        "another worker with JobRef(..., worker_id=...)."
    )


def _read_again(plan: StepPlan, results: Mapping[str, Field]) -> StepData:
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
    return read_step_data(with_fields(plan.data.declared, retyped), allow_secret_references=True)
