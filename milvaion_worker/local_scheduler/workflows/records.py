"""What the embedded scheduler keeps of workflows. A field has the name that it has in the API."""

import time
from dataclasses import dataclass, field
from typing import Any

from milvaion_worker.jobs.workflows.graph import Graph, Node
from milvaion_worker.local_scheduler.records import Occurrence
from milvaion_worker.protocol.outcomes import Status
from milvaion_worker.protocol.workflows import RunStatus, StepStatus


@dataclass(kw_only=True, eq=False)
class StoredWorkflow:
    id: str
    name: str
    tags: str
    cron_expression: str | None
    failure_strategy: int
    max_step_retries: int
    timeout_seconds: int
    steps: list[dict[str, Any]]
    edges: list[dict[str, Any]]
    is_active: bool = True

    # The API shows none of the fields below.
    graph: Graph
    worker_id: str


@dataclass(kw_only=True, eq=False)
class StepRun:
    id: str
    workflow_step_id: str
    step_name: str
    order: int
    status: StepStatus = StepStatus.PENDING
    output_data: str | None = None
    error: str | None = None

    # The API shows none of the fields below.
    node: Node
    input: str | None = field(default=None, repr=False)
    occurrence: Occurrence | None = None
    reruns: int = 0

    @property
    def shown_status(self) -> StepStatus:
        """Here the worker holds a delayed step, so only its occurrence tells that it waits."""
        sent = self.occurrence if self.status is StepStatus.RUNNING else None
        is_waiting = sent and sent.status is Status.QUEUED and sent.due_at > time.time()
        return StepStatus.DELAYED if is_waiting else self.status


@dataclass(kw_only=True, eq=False)
class StoredRun:
    id: str
    workflow_id: str
    workflow_name: str
    trigger_reason: str
    status: RunStatus = RunStatus.RUNNING
    error: str | None = None

    # The API shows none of the fields below.
    workflow: StoredWorkflow
    tasks: dict[str, StepRun]
    """By name, with each step after those that it waits for."""
    triggered_by: str | None
    """The id of the occurrence whose job triggered it."""
