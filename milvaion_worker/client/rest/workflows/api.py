"""One method for each thing that we ask of the API's workflows."""

import math
from typing import Any

import msgspec

from milvaion_worker.client.rest.lists import Criterion, Lists, Operator
from milvaion_worker.client.rest.session import Request, Session
from milvaion_worker.client.rest.shapes import (
    CANCEL_REASON,
    WorkflowDetails,
    WorkflowRow,
    WorkflowRunDetails,
    WorkflowRunRow,
    shaped,
    updates,
)
from milvaion_worker.errors import RefusedError
from milvaion_worker.protocol.workflows import RunStatus

_WORKFLOW = "/workflows/workflow"
_SETTINGS = ("name", "description", "tags", "isActive", "cronExpression")


class WorkflowIsBusy(RefusedError):
    """It has an open run, during which Milvaion takes no such update."""


class WorkflowApi:
    def __init__(self, session: Session, lists: Lists) -> None:
        self._session = session
        self._send = session.send
        self._lists = lists

    async def with_prefix(self, prefix: str, *, mentioning: str | None = None) -> list[WorkflowRow]:
        """`mentioning` is a part of the name, in any case. Others may come too."""
        by_name = Criterion("name", prefix, Operator.STARTS_WITH)
        return await self._lists.rows(WorkflowRow, by_name, searchTerm=mentioning)

    async def get(self, workflow_id: str) -> WorkflowDetails | None:
        request = Request("GET", _WORKFLOW, query={"workflowId": workflow_id})
        return await self._session.fetch_or_none(request, WorkflowDetails)

    async def create(self, fields: dict[str, Any]) -> str:
        request = Request("POST", _WORKFLOW, fields, is_repeatable=False)
        return await self._session.fetch(request, str)

    async def update(self, workflow: WorkflowDetails, changes: dict[str, Any]) -> None:
        """A server from before July 2026 takes only all fields, and none while a run is open."""
        address = {"workflowId": workflow.id}
        wrapped, whole = address | updates(changes), address | fields_of(workflow) | changes
        try:
            await self._send(Request("PUT", _WORKFLOW, wrapped, older_body=whole))
        except RefusedError as refusal:
            if str(refusal).startswith("Cannot update steps while there are active workflow runs"):
                raise WorkflowIsBusy(str(refusal)) from None
            raise

    async def delete(self, workflow_id: str) -> None:
        """With its runs, even if they are open. No worker is told."""
        await self._send(Request("DELETE", _WORKFLOW, query={"workflowId": workflow_id}))

    async def trigger(self, workflow_id: str, step_data: dict[str, str], reason: str) -> str:
        body = {"workflowId": workflow_id, "reason": reason, "stepJobData": step_data}
        reply = await self._send(Request("POST", f"{_WORKFLOW}/trigger", body, is_repeatable=False))
        # A server from before July 2026 answers with the bare id.
        return shaped(reply.data.get("id") if isinstance(reply.data, dict) else reply.data, str)

    async def cancel(self, run_id: str) -> None:
        body = {"workflowRunId": run_id, "reason": CANCEL_REASON}
        await self._send(Request("POST", f"{_WORKFLOW}/cancel", body))

    async def run_of(self, workflow_id: str, *criteria: Criterion) -> WorkflowRunRow | None:
        """The newest that fits."""
        of_workflow = Criterion("workflow_id", workflow_id)
        rows = await self._lists.rows(WorkflowRunRow, of_workflow, *criteria, limit=1, size=20)
        return next(iter(rows), None)

    async def has_open_run(self, workflow_id: str) -> bool:
        # In this order, so that a run which starts between the two requests is not missed.
        for status in (RunStatus.PENDING, RunStatus.RUNNING):
            if await self.run_of(workflow_id, Criterion("status", status)):
                return True
        return False

    async def run_row(self, run_id: str, deadline: float = math.inf) -> WorkflowRunRow | None:
        """Cheaper than `run`, since a list's row has no results. A dropped filter can hide it."""
        return await self._lists.first(WorkflowRunRow, Criterion("id", run_id), deadline)

    async def run(self, run_id: str, deadline: float = math.inf) -> WorkflowRunDetails | None:
        request = Request("GET", "/workflows/runs/run", query={"runId": run_id}, deadline=deadline)
        return await self._session.fetch_or_none(request, WorkflowRunDetails)


def fields_of(workflow: WorkflowDetails) -> dict[str, Any]:
    """The request that would save the workflow as it is."""
    fields: dict[str, Any] = msgspec.to_builtins(workflow)
    for step in fields["steps"]:
        step["tempId"] = step.pop("id")
    for edge in fields["edges"]:
        edge |= {"sourceTempId": edge.pop("sourceStepId"), "targetTempId": edge.pop("targetStepId")}
    kept = (*_SETTINGS, "failureStrategy", "maxStepRetries", "timeoutSeconds", "steps", "edges")
    return {name: fields[name] for name in kept} | {
        "cronExpression": workflow.cron_expression or None
    }
