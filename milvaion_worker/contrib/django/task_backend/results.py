"""From a run in Milvaion to Django's `TaskResult`."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from milvaion_worker import Run, RunResult, Status
from milvaion_worker.client.records import ENDED
from milvaion_worker.contrib.django.task_backend import api
from milvaion_worker.contrib.django.task_backend.records import (
    Raised,
    Returned,
    Started,
    read_record,
    records_in,
)

TaskStatus = api.base.TaskResultStatus

_READING_TIMEOUT = 30
"""Seconds for reading the outcome of a run that has ended."""
_RAISED = re.compile(r"^Traceback \(most recent call last\):\n(?: .*\n)+([\w.<>]+)", re.MULTILINE)


class TaskResult(api.base.TaskResult):  # type: ignore[misc]
    """Keeps its `enqueued_at` through a refresh, since a run has none until it has started."""

    def refresh(self) -> None:
        with self._keeping_enqueued_at():
            super().refresh()

    async def arefresh(self) -> None:
        with self._keeping_enqueued_at():
            await super().arefresh()

    @contextmanager
    def _keeping_enqueued_at(self) -> Iterator[None]:
        known = self.enqueued_at
        yield
        update(self, enqueued_at=known or self.enqueued_at)


def new_result(task: Any, run_id: str, alias: str, **fields: Any) -> TaskResult:
    """That of a task that has not started, with `fields` changed."""
    times = dict.fromkeys(("enqueued_at", "started_at", "last_attempted_at", "finished_at"))
    empty: dict[str, Any] = {"args": [], "kwargs": {}, "errors": [], "worker_ids": [], **times}
    return TaskResult(
        task=task, id=run_id, backend=alias, **{"status": TaskStatus.READY} | empty | fields
    )


def update(result: TaskResult, **fields: Any) -> None:
    """Django freezes a result against its users, and has backends change it like this."""
    for name, value in fields.items():
        object.__setattr__(result, name, value)


def note_start(result: TaskResult, started: Started) -> None:
    update(
        result,
        enqueued_at=started.enqueued_at,
        started_at=result.started_at or started.at,
        last_attempted_at=started.at,
        worker_ids=[started.worker_id] * started.attempt,
    )


def error_of(raised: Raised) -> Any:
    return api.base.TaskError(
        exception_class_path=raised.exception_class_path, traceback=raised.traceback
    )


def read_result(task: Any, run: Run, alias: str) -> TaskResult:
    result = new_result(task, run.id, alias)
    if (status := run.status()) is Status.QUEUED:
        return result
    logs = run.logs()
    raised = records_in(logs, Raised)
    update(result, status=TaskStatus.RUNNING, errors=list(map(error_of, raised)))
    for started in records_in(logs, Started):
        note_start(result, started)
    if status not in ENDED:
        return result
    outcome = run.wait(_READING_TIMEOUT)
    if outcome.status is Status.COMPLETED:
        update(result, status=TaskStatus.SUCCESSFUL)
        if returned := read_record(outcome.result, Returned):
            note_start(result, returned.started)
            update(result, _return_value=returned.return_value, finished_at=returned.at)
    elif outcome.status is Status.FAILED and raised and raised[-1].attempt == result.attempts:
        update(result, status=TaskStatus.FAILED, finished_at=raised[-1].at)
    else:
        finished_at = logs[-1].timestamp if logs else None
        update(result, status=TaskStatus.FAILED, finished_at=finished_at)
        result.errors.append(_unrecorded_error(outcome))
    return result


def class_path_of_stop(is_timeout: bool) -> str:
    return "builtins.TimeoutError" if is_timeout else "milvaion_worker.errors.JobAborted"


def _unrecorded_error(outcome: RunResult[Any]) -> Any:
    """The job was stopped or crashed, or its log has not reached Milvaion yet."""
    text = outcome.error or f"The run ended as {outcome.status.name}."
    if outcome.status is not Status.FAILED:
        path = class_path_of_stop(outcome.status is Status.TIMED_OUT)
    else:
        path = ["RuntimeError", *_RAISED.findall(text)][-1]
    return api.base.TaskError(
        exception_class_path=path if "." in path else f"builtins.{path}", traceback=text
    )
