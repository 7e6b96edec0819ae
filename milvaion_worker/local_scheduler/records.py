"""What the embedded scheduler keeps. A field has the name that it has in the REST API."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated, Any

import msgspec

from milvaion_worker.protocol.outcomes import Status
from milvaion_worker.transports.memory import Queued

AwareTime = Annotated[datetime, msgspec.Meta(tz=True)]
_Name = Annotated[str, msgspec.Meta(pattern=r"\S", max_length=1000)]


class Definition(msgspec.Struct, rename="camel", kw_only=True):
    """A job as the dashboard lists it. It is decoded from the request that creates it."""

    id: str = ""
    display_name: _Name
    worker_id: _Name
    job_type: _Name = msgspec.field(name="selectedJobName")
    job_data: str | None = None
    tags: str | None = None
    cron_expression: str | None = None
    execute_at: AwareTime | None = None
    is_active: bool = True


@dataclass(kw_only=True, eq=False)
class Occurrence:
    id: str
    job_id: str
    job_name: str
    worker_id: str
    created_at: datetime
    job_data: str | None = field(repr=False)
    status: Status = Status.QUEUED
    start_time: datetime | None = None
    end_time: datetime | None = None
    duration_ms: int | None = None
    result: str | None = None
    exception: str | None = None
    logs: list[dict[str, Any]] = field(default_factory=list)

    # The API shows none of the fields below.
    due_at: float = 0
    dispatched_by: str | None = None
    """The id of the run whose job dispatched this one."""
    step_name: str | None = None
    """If it is a step of a workflow."""
    retry_after: datetime | None = None
    returned: Queued | None = None
    """Its message as a stopping worker left it, with the retry count and the time of the retry."""
    final_report: dict[str, Any] | None = None
    is_delivered: bool = False
    is_cancel_requested: bool = False
    dead_id: str | None = None
    size: int = 0
    """Roughly the bytes of its data, result and logs."""


@dataclass(kw_only=True, eq=False)
class FailedRecord:
    id: str
    job_id: str
    occurrence_id: str
    job_display_name: str
    job_name_in_worker: str
    worker_id: str
    job_data: str | None = field(repr=False)
    exception: str
    retry_count: int
    failed_at: datetime
    resolved: bool = False
