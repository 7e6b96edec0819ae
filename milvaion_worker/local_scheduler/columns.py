"""Which fields of a record the API shows, in a list's row and in full."""

from typing import Any

from milvaion_worker.local_scheduler.records import AwareTime


class Columns:
    """Fields, each with the type by which a list can filter on it."""

    def __init__(self, **types: Any) -> None:
        self.types = types
        self._by_spelling = {name.replace("_", ""): name for name in types}
        self._keys = {name: _camel_case(name) for name in types}

    def __or__(self, more: "Columns") -> "Columns":
        return Columns(**self.types, **more.types)

    def find(self, spelling: str) -> str | None:
        return self._by_spelling.get(spelling.lower())

    def row(self, record: object) -> dict[str, Any]:
        return {key: getattr(record, name) for name, key in self._keys.items()}


def _camel_case(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(map(str.title, rest))


JOB_ROW = Columns(
    id=str,
    display_name=str,
    job_type=str,
    job_data=str,
    tags=str,
    cron_expression=str,
    is_active=bool,
)
JOB = JOB_ROW | Columns(worker_id=str, execute_at=AwareTime)
RUN_ROW = Columns(
    id=str,
    job_id=str,
    job_name=str,
    worker_id=str,
    status=int,
    created_at=AwareTime,
    start_time=AwareTime,
    end_time=AwareTime,
    duration_ms=int,
)
RUN = RUN_ROW | Columns(result=str, exception=str, logs=list)
FAILED_ROW = Columns(
    id=str,
    job_display_name=str,
    job_name_in_worker=str,
    worker_id=str,
    failed_at=AwareTime,
    retry_count=int,
    resolved=bool,
)
FAILED = FAILED_ROW | Columns(job_id=str, occurrence_id=str, job_data=str, exception=str)
WORKFLOW_ROW = Columns(id=str, name=str, tags=str, is_active=bool, cron_expression=str)
WORKFLOW = WORKFLOW_ROW | Columns(
    failure_strategy=int, max_step_retries=int, timeout_seconds=int, steps=list, edges=list
)
WORKFLOW_RUN_ROW = Columns(id=str, workflow_id=str, status=int, trigger_reason=str)
WORKFLOW_RUN = WORKFLOW_RUN_ROW | Columns(workflow_name=str, error=str)
STEP_RUN = Columns(
    id=str, workflow_step_id=str, step_name=str, order=int, output_data=str, error=str
)
