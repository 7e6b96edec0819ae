"""A model of Milvaion's workflow engine, with its traps. It moves only when a test makes a pass.

It follows what a real server of May 2026 was seen to do, and shares no code with the package.
"""

from tests.support.rest.workflow_values import merged_data, verdict

TASK, CONDITION, MERGE = range(3)
STOP_ON_FAILURE, CONTINUE_ON_FAILURE = range(2)
PENDING, RUNNING, COMPLETED, FAILED, SKIPPED, CANCELLED, DELAYED = range(7)
"""Of a step. A run has the first four too."""
RUN_CANCELLED, PARTIALLY_COMPLETED = 4, 5
_OPEN = (PENDING, RUNNING, DELAYED)


class WorkflowRun:
    """Each pass reads `workflow` anew. `send(task, data)` and `signal(task)` reach workers."""

    def __init__(self, workflow, step_data, *, is_may, send, signal=lambda _task: None):
        self.workflow = workflow
        self.status, self.error = PENDING, None
        self.tasks = {
            step["id"]: {
                "workflowStepId": step["id"],
                "stepName": step["stepName"],
                "order": step["order"],
                "jobId": step["jobId"],
                "status": PENDING,
                "outputData": None,
                "error": None,
                "retryCount": 0,
            }
            for step in workflow["steps"]
            if step["nodeType"] == TASK
        }
        self._step_data, self._is_may = step_data, is_may
        self._send, self._signal = send, signal
        self._began_at, self._due_at = None, {}

    @property
    def is_open(self):
        return self.status in (PENDING, RUNNING)

    def cancel(self, reason):
        self._stop(RUN_CANCELLED, reason, "cancellation")

    def make_pass(self, now):
        """`now` is in seconds. Set a task's status between passes to report its end."""
        if not self.is_open:
            return
        if self.status == PENDING:
            self.status, self._began_at = RUNNING, now
        if (timeout := self.workflow["timeoutSeconds"]) and now - self._began_at >= timeout:
            self.cancel("Workflow timed out")
            return
        if self.workflow["failureStrategy"] == STOP_ON_FAILURE:
            self._handle_failures()
        if self.is_open:
            self._send_what_is_ready(self._resolve(), now)
            self._end_if_over()

    def _with_status(self, *statuses):
        return [task for task in self.tasks.values() if task["status"] in statuses]

    def _handle_failures(self):
        failed = self._with_status(FAILED)
        if spent := [t for t in failed if t["retryCount"] >= self.workflow["maxStepRetries"]]:
            names = ", ".join(task["stepName"] for task in spent)
            self._stop(FAILED, f"Step(s) failed: {names}", "failure")
            return
        for task in failed:
            task.update(retryCount=task["retryCount"] + 1, error=None)
            self._dispatch(task)

    def _resolve(self):
        """The port of each condition and merge that is resolved, trying each once."""
        ports = {}
        for step in self.workflow["steps"]:
            edges = self._edges_into(step)
            if step["nodeType"] != TASK and all(self._is_satisfied(e, ports) for e in edges):
                parents = [edge["sourceStepId"] for edge in edges]
                holds = verdict(step["nodeConfigJson"], parents, self.tasks, is_may=self._is_may)
                ports[step["id"]] = str(holds).lower() if step["nodeType"] == CONDITION else None
        return ports

    def _send_what_is_ready(self, ports, now):
        for step in self.workflow["steps"]:
            task, edges = self.tasks.get(step["id"]), self._edges_into(step)
            if task and task["status"] == PENDING:
                ported = [edge for edge in edges if edge["sourcePort"]]
                if ported and all(self._is_on_other_port(edge, ports) for edge in ported):
                    why = "All incoming condition branches evaluated to opposite path"
                    task.update(status=SKIPPED, error=why)
                elif all(self._is_satisfied(edge, ports) for edge in edges):
                    task["status"], self._due_at[step["id"]] = DELAYED, now + step["delaySeconds"]
            if task and task["status"] == DELAYED and now >= self._due_at[step["id"]]:
                self._dispatch(task)

    def _dispatch(self, task):
        (step,) = (step for step in self.workflow["steps"] if step["id"] == task["workflowStepId"])
        results = {t["workflowStepId"]: t["outputData"] for t in self._with_status(COMPLETED)}
        task["status"] = RUNNING
        self._send(task, merged_data("{}", step, self._step_data.get(step["id"]), results))

    def _edges_into(self, step):
        return [edge for edge in self.workflow["edges"] if edge["targetStepId"] == step["id"]]

    def _is_satisfied(self, edge, ports):
        if not (source := self.tasks.get(edge["sourceStepId"])):
            return edge["sourceStepId"] in ports
        goes_on = self.workflow["failureStrategy"] == CONTINUE_ON_FAILURE
        return source["status"] in (COMPLETED, SKIPPED, *[FAILED] * goes_on)

    def _is_on_other_port(self, edge, ports):
        source = self.tasks.get(edge["sourceStepId"])
        taken = source["outputData"] if source else ports.get(edge["sourceStepId"])
        return self._is_satisfied(edge, ports) and taken != edge["sourcePort"]

    def _end_if_over(self):
        if self._with_status(*_OPEN):
            return
        if failed := self._with_status(FAILED):
            self.error = "One or more steps failed."
        if failed and not self._with_status(COMPLETED):
            self.status = FAILED
        else:
            self.status = PARTIALLY_COMPLETED if self._with_status(FAILED, SKIPPED) else COMPLETED

    def _stop(self, status, error, cause):
        self.status, self.error = status, error
        for task in self._with_status(*_OPEN):
            if task["status"] == RUNNING:
                task["status"] = CANCELLED
                self._signal(task)
            else:
                task.update(status=SKIPPED, error=f"Step skipped due to workflow {cause}: {error}")


def saved_graph(fields, new_id, known_ids=()):
    """The `steps` and `edges` of a request, as stored. No id in a mapping is translated."""
    ids = {
        s["tempId"]: s["tempId"] if s["tempId"] in known_ids else new_id() for s in fields["steps"]
    }
    defaults = {"nodeType": TASK, "order": 0, "delaySeconds": 0} | dict.fromkeys(
        ["jobId", "jobDataOverride", "dataMappings", "nodeConfigJson", "positionX", "positionY"]
    )
    steps = [
        {"id": ids[step["tempId"]], "stepName": step["stepName"]}
        | {name: step.get(name, default) for name, default in defaults.items()}
        for step in fields["steps"]
    ]
    edges = [
        {
            "sourceStepId": ids[edge["sourceTempId"]],
            "targetStepId": ids[edge["targetTempId"]],
            "sourcePort": edge.get("sourcePort"),
        }
        for edge in fields.get("edges", [])
        if edge["sourceTempId"] in ids and edge["targetTempId"] in ids
    ]
    return {"steps": steps, "edges": edges}
