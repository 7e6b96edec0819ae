"""Runs a task as a job, with the signals and the context that Django's API promises."""

import dataclasses
import inspect
from collections.abc import Callable
from datetime import datetime
from typing import Any

from asgiref.sync import sync_to_async
from django.utils import timezone

from milvaion_worker import Defer, JobContext
from milvaion_worker.client.rest.definitions import Definitions
from milvaion_worker.contrib.django.task_backend import api, registry, results
from milvaion_worker.contrib.django.task_backend.records import Raised, Returned, Started, TaskCall
from milvaion_worker.contrib.django.task_backend.results import TaskStatus
from milvaion_worker.jobs.data.encoding import encode_result, to_plain
from milvaion_worker.jobs.running.tracebacks import describe_exception

_NO_ARGUMENTS = TaskCall()


def handler_for(task: Any, alias: str, sender: type) -> Callable[..., Any]:
    name = task.module_path

    def run(ctx: JobContext, call: TaskCall = _NO_ARGUMENTS) -> Any:
        attempt = _Attempt(ctx, registry.tasks[name], call, alias, sender)
        try:
            attempt.start()
            returned = attempt.record_of(attempt.call())
        except BaseException as error:
            attempt.fail(error)
            raise
        return attempt.succeed(returned)

    # Awaited on the job's own loop, so that a stop cancels it. Receivers may use the ORM, which
    # refuses to run on a loop.
    async def run_async(ctx: JobContext, call: TaskCall = _NO_ARGUMENTS) -> Any:
        attempt = _Attempt(ctx, registry.tasks[name], call, alias, sender)
        try:
            await sync_to_async(attempt.start)()
            returned = attempt.record_of(await attempt.call())
        except BaseException as error:
            await sync_to_async(attempt.fail)(error)
            raise
        return await sync_to_async(attempt.succeed)(returned)

    return run_async if inspect.iscoroutinefunction(task.func) else run


class _Attempt:
    def __init__(
        self, ctx: JobContext, task: Any, call: TaskCall, alias: str, sender: type
    ) -> None:
        self._ctx = ctx
        self._sender = sender
        worker_id = ctx._clients.options.worker_id
        self._started = Started(ctx.retry_count + 1, worker_id, timezone.now(), call.enqueued_at)
        # A delayed run is known to its caller by the id of its one-off job.
        is_delayed = Definitions(worker_id).is_named_for("delayed", ctx.job.display_name)
        self._result = results.new_result(
            task,
            ctx.job.id if is_delayed else ctx.occurrence_id,
            alias,
            status=TaskStatus.RUNNING,
            **dataclasses.asdict(call),
        )
        results.note_start(self._result, self._started)

    def start(self) -> None:
        self._ctx.debug("The task started", data=to_plain(self._started))
        api.signals.task_started.send(self._sender, task_result=self._result)

    def call(self) -> Any:
        result, task = self._result, self._result.task
        context = [api.base.TaskContext(task_result=result)] if task.takes_context else []
        return task.func(*context, *result.args, **result.kwargs)

    def record_of(self, value: Any) -> Returned:
        returned = Returned(api.normalize_json(value), timezone.now(), self._started)
        encode_result(returned)  # A result that is too large must fail before success is signalled.
        return returned

    def succeed(self, returned: Returned) -> Returned:
        self._finish(TaskStatus.SUCCESSFUL, returned.at, _return_value=returned.return_value)
        return returned

    def fail(self, error: BaseException) -> None:
        """Call it while `error` is being handled, since receivers log the current exception."""
        reason = self._ctx.abort_reason
        if reason == "shutdown" or isinstance(error, Defer):  # The same attempt will run again.
            return
        path = f"{type(error).__module__}.{type(error).__qualname__}"
        if reason:
            path = results.class_path_of_stop(reason == "timeout")
        raised = Raised(
            self._started.attempt, timezone.now(), path, describe_exception(error).traceback
        )
        if not reason:
            self._ctx.debug("The task raised", data=to_plain(raised))
        self._finish(TaskStatus.FAILED, raised.at, errors=[results.error_of(raised)])

    def _finish(self, status: Any, at: datetime, **fields: Any) -> None:
        results.update(self._result, status=status, finished_at=at, **fields)
        # Robustly, or a receiver's error would replace the outcome of work that is done.
        api.signals.task_finished.send_robust(self._sender, task_result=self._result)
