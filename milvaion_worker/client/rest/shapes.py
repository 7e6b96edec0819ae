"""The parts of the API's rows that we read. Any string may be null."""

from datetime import UTC, datetime
from typing import Any, TypeVar

from msgspec import UNSET, Struct, UnsetType, ValidationError, convert

from milvaion_worker.client.records import StoredResult, stored_result
from milvaion_worker.errors import UnexpectedReplyError
from milvaion_worker.protocol.outcomes import Status

T = TypeVar("T")

NO_TIME = datetime.min.replace(tzinfo=UTC)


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


class WorkerRow(Struct, rename="camel"):
    job_names: list[str] | None = None


class Dashboard(Struct, rename="camel"):
    queued_jobs: int
    running_jobs: int
    completed_jobs: int
    failed_jobs: int
    cancelled_jobs: int
    timed_out_jobs: int


def shaped(data: Any, shape: type[T]) -> T:
    try:
        return convert(data, shape)
    except ValidationError as error:
        raise UnexpectedReplyError(f"Milvaion's reply has an unknown shape: {error}.") from None
