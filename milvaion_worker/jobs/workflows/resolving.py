"""Checks a workflow against the worker that includes it, once all jobs are registered."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from milvaion_worker.errors import ConfigurationError
from milvaion_worker.jobs.registration.definition import JobDefinition
from milvaion_worker.jobs.workflows import job_types
from milvaion_worker.jobs.workflows.compiler import compile_workflow
from milvaion_worker.jobs.workflows.graph import Graph, Node
from milvaion_worker.jobs.workflows.refusals import refusal
from milvaion_worker.jobs.workflows.workflow import StepPlan, Workflow
from milvaion_worker.options.fields import did_you_mean


def resolve_workflow(
    workflow: Workflow[Any], jobs: Mapping[str, JobDefinition], worker_id: str
) -> Graph:
    """`jobs` are by lower-cased name. Steps take their spelling, since Milvaion minds case."""
    if not workflow._steps:
        problem = "It has no steps. Add one with step()."
        raise refusal(f"declare the workflow {workflow.name!r}", problem, workflow._location)

    def resolved(node: Node) -> Node:
        if not node.job or node.job.worker_id not in (None, worker_id):
            return node
        plan = workflow._steps[node.name]._plan
        try:
            return replace(node, job=node.job._replace(name=_own_job(plan, jobs).name))
        except ConfigurationError as error:
            action = f"add the step {node.name!r} to {workflow.name!r}"
            raise refusal(action, error, plan.location) from None

    graph = compile_workflow(workflow)
    return replace(graph, nodes=tuple(map(resolved, graph.nodes)))


def _own_job(plan: StepPlan, jobs: Mapping[str, JobDefinition]) -> JobDefinition:
    if not (job := jobs.get(plan.target.name.lower())):
        hint = did_you_mean(plan.target.name, [job.name for job in jobs.values()])
        raise ConfigurationError(
            f"The worker has no job {plan.target.name!r}.{hint} Include its Jobs, or name "
            "another worker with JobRef(..., worker_id=...)."
        )
    if job is not plan.target.declaration:
        job_types.check_data(plan.data, job)
    return job
