"""The workflows that the embedded scheduler has, as a sync would have left them in Milvaion."""

import uuid

import msgspec

from milvaion_worker.client.rest.definitions import Definitions
from milvaion_worker.client.rest.workflows.names import label_of
from milvaion_worker.jobs.workflows.graph import Graph, JobName
from milvaion_worker.local_scheduler.messages import Registration
from milvaion_worker.local_scheduler.records import Definition
from milvaion_worker.local_scheduler.run_store import RunStore
from milvaion_worker.local_scheduler.workflows.records import StoredWorkflow
from milvaion_worker.protocol.names import PLACEHOLDER_ID


class Catalogue:
    """Those of the latest worker. A run under way keeps the graph that it began with."""

    def __init__(self, store: RunStore) -> None:
        self.by_id: dict[str, StoredWorkflow] = {}
        self._store = store
        self._worker = Registration("", {})

    def register(self, worker: Registration) -> None:
        self._worker = worker
        self._define_as(worker.worker_id)

    def listed_for(self, worker_id: str) -> list[StoredWorkflow]:
        """A worker whose real id is unknown answers to any."""
        is_defined = all(each.worker_id == worker_id for each in self.by_id.values())
        if worker_id and self._worker.worker_id == PLACEHOLDER_ID and not is_defined:
            self._define_as(worker_id)
        return list(self.by_id.values())

    def named(self, name: str) -> StoredWorkflow | None:
        return next((w for w in self.by_id.values() if w.graph.name.lower() == name.lower()), None)

    def definition_of(self, job: JobName, own_id: str) -> Definition:
        if (job.worker_id, job.name.lower()) in self._worker.stand_ins:
            job = job._replace(worker_id=None)
        fields = Definitions(job.worker_id or own_id).standing(job.name)
        return self._store.define(msgspec.convert(fields, Definition))

    def _define_as(self, worker_id: str) -> None:
        workflows = [
            _stored(
                g, worker_id, {j: self.definition_of(j, worker_id).id for j in g.tasks.values()}
            )
            for g in self._worker.workflows
        ]
        self.by_id = {workflow.id: workflow for workflow in workflows}


def _stored(graph: Graph, worker_id: str, job_ids: dict[JobName, str]) -> StoredWorkflow:
    """Its ids follow from the graph, so a client's are still valid after a reload."""
    label = label_of(worker_id, graph.name, 1, graph.digest)
    workflow_id = uuid.uuid5(uuid.NAMESPACE_OID, label["name"])
    step_ids = {node.name: str(uuid.uuid5(workflow_id, node.name)) for node in graph.nodes}
    fields = graph.fields(step_ids, job_ids)
    for node, step in zip(graph.nodes, fields["steps"], strict=True):
        step |= {"id": step.pop("tempId"), "jobNameInWorker": node.job and node.job.name}
    for edge in fields["edges"]:
        edge |= {"sourceStepId": edge.pop("sourceTempId"), "targetStepId": edge.pop("targetTempId")}
    return StoredWorkflow(
        id=str(workflow_id),
        name=label["name"],
        tags=label["tags"],
        cron_expression=graph.cron,
        failure_strategy=fields["failureStrategy"],
        max_step_retries=fields["maxStepRetries"],
        timeout_seconds=graph.timeout,
        steps=fields["steps"],
        edges=fields["edges"],
        graph=graph,
        worker_id=worker_id,
    )
