"""The parts of the API's rows that we read. Any string may be null."""

from datetime import UTC, datetime
from typing import Any, TypeVar

from msgspec import UNSET, Struct, UnsetType, ValidationError, convert

from milvaion_worker.client.records import StoredResult, stored_result
from milvaion_worker.errors import UnexpectedReplyError
from milvaion_worker.protocol.outcomes import Status
from milvaion_worker.protocol.workflows import RunStatus, StepStatus

T = TypeVar("T")

NO_TIME = datetime.min.replace(tzinfo=UTC)
CANCEL_REASON = "Cancelled through milvaion_worker"


class JobRow(Struct, rename="camel"):
    id: str
    display_name: str | None = None
    description: str | None = None
    job_type: str | None = None
    job_data: str | None = None
    tags: str | None = None
    cron_expression: str | None = None
    time_zone_id: str | UnsetType | None = UNSET
    """Unset if the server is from before November 2026."""
    completed_at: str | UnsetType | None = UNSET
    """When a one-off fired. Unset if the server is from before July 2026."""
    is_active: bool = True
    concurrent_execution_policy: int = 0
    execute_at: str | None = None
    """The next run, if there is one. It and `worker_id` are absent from the rows of lists."""
    worker_id: str | None = None


class LogRow(Struct, rename="camel"):
    id: str | None = None
    timestamp: str | None = None
    level: str | None = None
    message: str | None = None
    category: str | None = None
    data: dict[str, Any] | None = None


class OccurrenceRow(Struct, rename="camel"):
    id: str
    status: Status
    job_id: str | None = None
    job_name: str | None = None
    worker_id: str | None = None
    end_time: str | None = None
    created_at: str | None = None
    duration_ms: int | None = None
    result: str | None = None
    """This field and those below are absent from the rows of list endpoints."""
    exception: str | None = None
    logs: list[LogRow] | None = None

    def outcome(self) -> StoredResult:
        return stored_result(self.job_name or "", self.status, self.result, self.exception)


class FailedRow(Struct, rename="camel"):
    id: str
    resolved: bool = False
    worker_id: str | None = None
    job_display_name: str | None = None
    job_name_in_worker: str | None = None
    failed_at: str | None = None
    retry_count: int = 0
    job_id: str | None = None
    """This field and those below are absent from the rows of list endpoints."""
    occurrence_id: str | None = None
    job_data: str | None = None
    exception: str | None = None


class WorkflowRow(Struct, rename="camel"):
    id: str
    name: str | None = None
    tags: str | None = None
    is_active: bool = True
    version: int = 1
    """Milvaion's count of the edits of this one workflow."""
    cron_expression: str | None = None

    @property
    def is_published(self) -> bool:
        """Ours are created inactive. One that is inactive after an update is paused."""
        return self.is_active or self.version > 1


class StepRow(Struct, rename="camel"):
    id: str
    step_name: str | None = None
    node_type: int = 0
    order: int = 0
    job_id: str | None = None
    job_name_in_worker: str | None = None
    delay_seconds: int = 0
    job_data_override: str | None = None
    data_mappings: str | None = None
    node_config_json: str | None = None
    position_x: float | None = None
    position_y: float | None = None


class EdgeRow(Struct, rename="camel"):
    source_step_id: str
    target_step_id: str
    source_port: str | None = None


class WorkflowDetails(WorkflowRow, rename="camel"):
    description: str | None = None
    failure_strategy: int = 0
    max_step_retries: int = 0
    timeout_seconds: int | None = None
    last_scheduled_run_at: str | None = None
    steps: list[StepRow] = []
    edges: list[EdgeRow] = []


class WorkflowRunRow(Struct, rename="camel"):
    id: str
    status: RunStatus
    workflow_id: str | None = None
    trigger_reason: str | None = None


class StepRunRow(Struct, rename="camel"):
    id: str
    status: StepStatus
    workflow_step_id: str = ""
    step_name: str | None = None
    order: int = 0
    output_data: str | None = None
    error: str | None = None


class WorkflowRunDetails(WorkflowRunRow, rename="camel"):
    workflow_name: str | None = None
    error: str | None = None
    step_runs: list[StepRunRow] = []
    steps: list[StepRow] = []


class WorkerRow(Struct, rename="camel"):
    job_names: list[str] | None = None


class Dashboard(Struct, rename="camel"):
    queued_jobs: int
    running_jobs: int
    completed_jobs: int
    failed_jobs: int
    cancelled_jobs: int
    timed_out_jobs: int


def updates(changes: dict[str, Any]) -> dict[str, Any]:
    """Changed fields, as an update wraps them."""
    return {name: {"value": value, "isUpdated": True} for name, value in changes.items()}


def shaped(data: Any, shape: type[T]) -> T:
    try:
        return convert(data, shape)
    except ValidationError as error:
        raise UnexpectedReplyError(f"Milvaion's reply has an unknown shape: {error}.") from None
