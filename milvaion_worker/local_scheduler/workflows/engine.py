"""Moves runs of workflows on whenever one of their steps ends."""

import heapq
import math
import time
from collections import deque
from collections.abc import Mapping
from typing import TYPE_CHECKING

from milvaion_worker.jobs.workflows.graph import Node
from milvaion_worker.local_scheduler.messages import JobSkipped
from milvaion_worker.local_scheduler.records import Occurrence
from milvaion_worker.local_scheduler.workflows import values
from milvaion_worker.local_scheduler.workflows.records import StepRun, StoredRun, StoredWorkflow
from milvaion_worker.protocol.outcomes import Status
from milvaion_worker.protocol.workflows import (
    SKIPPED_BY_CONDITION,
    TIMED_OUT,
    RunStatus,
    StepStatus,
)

if TYPE_CHECKING:
    from milvaion_worker.local_scheduler.embedded import EmbeddedScheduler

_MOST_RERUNS = 10
"""Milvaion's default for a step that raises `RetryAfter`."""
_ENDINGS = {Status.COMPLETED: StepStatus.COMPLETED, Status.CANCELLED: StepStatus.CANCELLED}
_OVER = (StepStatus.COMPLETED, StepStatus.SKIPPED)


class Engine:
    """The scheduler's lock guards it all."""

    def __init__(self, scheduler: "EmbeddedScheduler") -> None:
        self.runs: dict[str, StoredRun] = {}
        """Oldest first."""
        self._scheduler = scheduler
        self._open: dict[str, StoredRun] = {}
        self._ended: deque[StoredRun] = deque()
        self._deadlines: list[tuple[float, str]] = []
        self._steps: dict[str, tuple[StoredRun, StepRun]] = {}
        """Those that are sent and not over, by the id of their occurrence."""

    def start(
        self,
        workflow: StoredWorkflow,
        inputs: Mapping[str, str],
        reason: str,
        triggered_by: str | None,
    ) -> StoredRun:
        self._scheduler.raise_if_closed("The scheduler has stopped.")
        new_id = self._scheduler.store.ids.new
        tasks = {
            node.name: StepRun(
                id=new_id(),
                workflow_step_id=row["id"],
                step_name=node.name,
                order=row["order"],
                node=node,
                input=inputs.get(row["id"]),
            )
            for node, row in zip(workflow.graph.nodes, workflow.steps, strict=True)
            if node.job
        }
        run = StoredRun(
            id=new_id(),
            workflow_id=workflow.id,
            workflow_name=workflow.name,
            trigger_reason=reason,
            workflow=workflow,
            tasks=tasks,
            triggered_by=triggered_by,
        )
        self.runs[run.id] = self._open[run.id] = run
        heapq.heappush(self._deadlines, (time.monotonic() + workflow.timeout_seconds, run.id))
        self._advance(run)
        return run

    def cancel(self, run: StoredRun, reason: str) -> None:
        self._stop(run, RunStatus.CANCELLED, reason, "cancellation")

    def cancel_all(self) -> None:
        for run in list(self._open.values()):
            self.cancel(run, "Cancelled")

    def enforce_timeouts(self) -> float:
        """Returns the seconds until the next one."""
        while self._deadlines:
            deadline, run_id = self._deadlines[0]
            if run_id in self._open and (left := deadline - time.monotonic()) > 0:
                return left
            heapq.heappop(self._deadlines)
            if run_id in self._open:
                self.cancel(self._open[run_id], TIMED_OUT)
        return math.inf

    def on_end(self, occurrence: Occurrence) -> None:
        if occurrence.id not in self._steps:
            return
        run, step = self._steps.pop(occurrence.id)
        if occurrence.retry_after and step.reruns < _MOST_RERUNS:
            step.reruns += 1
            self._send(run, step, occurrence.retry_after.timestamp())
            return
        step.status = _ENDINGS.get(occurrence.status, StepStatus.FAILED)
        step.output_data, step.error = occurrence.result, occurrence.exception
        if step.status is StepStatus.FAILED:
            self._stop(run, RunStatus.FAILED, f"Step(s) failed: {step.step_name}", "failure")
        else:
            self._advance(run)

    def _advance(self, run: StoredRun) -> None:
        """Sending a step can end it at once, and so call this again."""
        conditions = {node.name: node for node in run.workflow.graph.nodes if not node.job}
        for step in run.tasks.values():
            condition = next(filter(None, map(conditions.get, step.node.parents)), None)
            parents = (run.tasks[name] for name in (condition or step.node).parents)
            if step.status is StepStatus.PENDING and all(p.status in _OVER for p in parents):
                self._decide(run, step, condition)
        statuses = [step.status for step in run.tasks.values()]
        if run.status.is_open and not any(status.is_open for status in statuses):
            is_partial = StepStatus.SKIPPED in statuses
            self._end(run, RunStatus.PARTIALLY_COMPLETED if is_partial else RunStatus.COMPLETED)

    def _decide(self, run: StoredRun, step: StepRun, condition: Node | None) -> None:
        if not (condition and values.says_to_skip(condition, run.tasks)):
            self._send(run, step, time.time() + step.node.delay if step.node.delay else 0)
            return
        read = (clause.step for group in condition.skip_if for clause in group)
        skipped = next((n for n in read if run.tasks[n].status is StepStatus.SKIPPED), None)
        self._skip(
            step,
            f"{SKIPPED_BY_CONDITION} evaluated to opposite path",
            f"It reads {skipped}, which was skipped." if skipped else "Its condition is false.",
        )

    def _send(self, run: StoredRun, step: StepRun, due_at: float) -> None:
        assert step.node.job
        definition = self._scheduler.workflows.definition_of(step.node.job, run.workflow.worker_id)
        # A rerun is an occurrence of its own here, since one that has ended cannot begin again.
        occurrence = self._scheduler.store.add(definition, values.data_for(step, run.tasks))
        occurrence.step_name, occurrence.dispatched_by = step.step_name, run.triggered_by
        occurrence.due_at = due_at
        step.id, step.occurrence, step.status = occurrence.id, occurrence, StepStatus.RUNNING
        self._steps[occurrence.id] = run, step
        self._scheduler.send(occurrence)

    def _skip(self, step: StepRun, error: str, why: str) -> None:
        step.status, step.error = StepStatus.SKIPPED, error
        self._scheduler.show(
            JobSkipped(job_name=step.step_name, occurrence_id=step.id, retry_count=0, error=why)
        )

    def _stop(self, run: StoredRun, status: RunStatus, error: str, cause: str) -> None:
        skipped = f"Step skipped due to workflow {cause}: {error}"
        for step in (step for step in run.tasks.values() if step.status.is_open):
            if step.shown_status is not StepStatus.RUNNING:
                self._skip(step, skipped, "The run has stopped.")
            else:
                step.status = StepStatus.CANCELLED
            if step.occurrence:
                del self._steps[step.occurrence.id]
                self._scheduler.cancel(step.occurrence)
        self._end(run, status, error)

    def _end(self, run: StoredRun, status: RunStatus, error: str | None = None) -> None:
        """A run is kept for as long as the store keeps any of its steps."""
        run.status, run.error = status, error
        del self._open[run.id]
        self._ended.append(run)
        kept = self._scheduler.store.occurrences
        while self._ended and not any(step.id in kept for step in self._ended[0].tasks.values()):
            del self.runs[self._ended.popleft().id]
