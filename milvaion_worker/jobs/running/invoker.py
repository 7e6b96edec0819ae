"""Run one attempt in the current thread or task: hooks, data, dependencies, handler, result."""

import inspect
import os
import time
from collections.abc import Awaitable, Coroutine
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, TypeVar, cast

import msgspec

from milvaion_worker.errors import Defer, PermanentJobError, RetryAfter
from milvaion_worker.jobs.data.decoding import UnfitData
from milvaion_worker.jobs.data.encoding import UnsendableResult, encode_result, is_text
from milvaion_worker.jobs.data.results import refuse_secret_references_in_result
from milvaion_worker.jobs.registration.app import App, Job
from milvaion_worker.jobs.running import logging_bridge
from milvaion_worker.jobs.running.checkpoints import HANDED_OVER, JobCheckpoint
from milvaion_worker.jobs.running.context import JobContext
from milvaion_worker.jobs.running.coroutines import complete
from milvaion_worker.jobs.running.current import running
from milvaion_worker.jobs.running.job_log import HANDLER_CALLED, JobLog
from milvaion_worker.jobs.running.scopes import Opening, Scope, enter
from milvaion_worker.jobs.running.stopping import StopRequest
from milvaion_worker.jobs.running.throttle import CallLater, Throttle
from milvaion_worker.jobs.running.tracebacks import describe_exception
from milvaion_worker.protocol.incoming import ScheduledJob, read_data
from milvaion_worker.protocol.outcomes import (
    Completed,
    Deferred,
    Failed,
    HandlerOutcome,
    Interrupted,
    RetryRequested,
    unfit_data,
)
from milvaion_worker.protocol.payload import read_payload
from milvaion_worker.protocol.text import shorten

if TYPE_CHECKING:
    import asyncio

    from milvaion_worker.jobs.running.event_loop import EventLoop

T = TypeVar("T")
_RetryOn = tuple[type[BaseException], ...] | None


class RunRequest(msgspec.Struct, frozen=True, tag=True):
    """What the worker asks to have run."""

    job_name: str
    occurrence_id: str
    retry_count: int
    body: str
    headers: dict[str, str]
    checkpoint: str = ""
    """As JSON. Empty if the run has none."""


class Invoker:
    """Holds what a reused process keeps from one job to the next."""

    def __init__(self, app: App, *, alone_in_process: bool) -> None:
        self.app = app
        self._alone_in_process = alone_in_process
        self._process_scope = Scope()
        self._loop: EventLoop | None = None
        self._call_later: CallLater | None = None
        self._is_shared = False

    def run(self, request: RunRequest, log: JobLog, stop: StopRequest) -> HandlerOutcome:
        return complete(self.run_as_task(request, log, stop))

    async def run_as_task(
        self, request: RunRequest, log: JobLog, stop: StopRequest
    ) -> HandlerOutcome:
        """It suspends only on the loop of `share_event_loop`."""
        scheduled = ScheduledJob(request.body)
        raw_data, options = read_payload(scheduled.raw_data)
        try:
            data = read_data(raw_data)
        except ValueError as error:
            return Failed(str(error), permanent=True)
        checkpoint = JobCheckpoint(request.checkpoint, log, stop, Throttle(log, self._call_later))
        progress = Throttle(log, self._call_later)
        ctx = JobContext(
            job=scheduled,
            occurrence_id=request.occurrence_id,
            retry_count=request.retry_count,
            data=data,
            raw_data=raw_data,
            headers={**request.headers, **options.trace},
            log=log,
            stop=stop,
            checkpoint=checkpoint,
            progress=progress,
            clients=self.app.clients,
        )
        job = self.app[request.job_name]
        retry_on = cast(_RetryOn, job.definition.options.retry_on)
        pid, level = os.getpid(), self.app.options.job_log_level
        about = {"job_name": job.name, "occurrence_id": request.occurrence_id}
        with (
            logging_bridge.routed_to(log, level, whole_process=self._alone_in_process, **about),
            running(ctx, whole_process=self._alone_in_process),
        ):
            try:
                try:
                    stop.interruptible = True
                    stop.interrupt()
                    return await self._call_within_hooks(job, ctx, log, stop)
                finally:
                    stop.interruptible = False
            except BaseException as error:
                # This is a fork of the job's own, whose exit code the error decides.
                if os.getpid() != pid:
                    raise
                if checkpoint.is_handed_over:
                    return HANDED_OVER
                return Interrupted() if stop.reason else _outcome_of(error, retry_on)
            finally:
                checkpoint.throttle.flush()
                progress.flush()
                log.close()

    def event_loop(self) -> "EventLoop":
        """The first call opens the loop, which uses descriptors and so can fail."""
        if self._loop is None:
            from milvaion_worker.jobs.running.event_loop import EventLoop

            self._loop = EventLoop()
        return self._loop

    def share_event_loop(self, opening: Opening) -> "asyncio.AbstractEventLoop":
        """From now on, jobs run side by side as tasks of this loop, which the caller runs."""
        self._is_shared, self._alone_in_process = True, False
        self._call_later = self.event_loop().call_later
        self._process_scope.opening = opening
        return self.event_loop().loop

    def close(self) -> None:
        closing = self._process_scope.exits.aclose()
        try:
            self._complete(closing, StopRequest(cooperative=False), on_loop=bool(self._loop))
        except Exception:
            self.app.options.logger.exception("A dependency with scope='process' failed to close")
        try:
            if self._loop:
                self._loop.close()
        except (Exception, SystemExit):  # From a task that the job left behind.
            self.app.options.logger.exception("A job's event loop failed to close")

    async def _call_within_hooks(
        self, job: Job, ctx: JobContext, log: JobLog, stop: StopRequest
    ) -> Completed:
        with ExitStack() as exits:
            for hook in self.app.hooks:
                enter(exits, hook(ctx))
            call = self._call(job, ctx, log, stop)
            if self._is_shared:
                return await call
            return self._complete(call, stop, on_loop=job.needs_event_loop)

    async def _call(self, job: Job, ctx: JobContext, log: JobLog, stop: StopRequest) -> Completed:
        arguments = job.definition.arguments_for(ctx.data, ctx.raw_data)
        scope = Scope(ctx, self._process_scope)
        async with scope.exits:
            dependencies = await scope.provide(job.dependencies)
            if any(limit.period for limit in job.limits):
                log.leave_note(HANDLER_CALLED, "")
            result = job.definition.handler(ctx, *arguments, **dependencies)
            if result is not None and inspect.isawaitable(result):
                result = await result if job.needs_event_loop else self._on_loop(result, stop)
            # The abort check and the encoding stay inside the scope, so that a transaction commits
            # only if Completed follows.
            stop.raise_if_made()
            encoded = encode_result(result)
            if ctx.job._is_our_workflow_step:
                refuse_secret_references_in_result(encoded)
            return Completed(encoded, is_json=not is_text(result))

    def _complete(self, work: Coroutine[Any, Any, T], stop: StopRequest, *, on_loop: bool) -> T:
        if on_loop:
            return self._on_loop(work, stop)
        # With nothing async in it the coroutine never suspends. So a plain handler runs outside
        # any event loop, and may start its own.
        return complete(work, "A dependency returned a coroutine. Declare it with `async def`.")

    def _on_loop(self, work: Awaitable[T], stop: StopRequest) -> T:
        return self.event_loop().run(work, stop)


def _outcome_of(error: BaseException, retry_on: _RetryOn) -> HandlerOutcome:
    if isinstance(error, Defer):
        return Deferred(max(0.0, error.run_at.timestamp() - time.time()))
    if isinstance(error, UnfitData):
        return unfit_data(error)
    if isinstance(error, UnsendableResult):
        return Failed(shorten(str(error), 2000), permanent=True)
    raised = describe_exception(error)
    if isinstance(error, RetryAfter):
        return RetryRequested(error.retry_at, raised.message or "RetryAfter")
    if isinstance(error, SystemExit):
        code = raised.message if error.code is not None else 0
        message = f"The job called sys.exit() with code {code} instead of returning"
        raised = msgspec.structs.replace(raised, message=message)
    # An alert shows only the start, so the type and the message come before the traceback.
    text = f"{raised.headline}\n{raised.traceback}"
    if isinstance(error, PermanentJobError):
        return Failed(text, permanent=True, raised=raised)
    return Failed(text, raised=raised, not_in_retry_on=_first_unlisted(error, retry_on))


def _first_unlisted(error: BaseException, retry_on: _RetryOn) -> str | None:
    """Name a class that `retry_on` does not cover. A group is covered if all its members are."""
    errors = [error]
    for each in errors:
        if retry_on is None or isinstance(each, retry_on):
            continue
        if not isinstance(each, BaseExceptionGroup):
            return type(each).__name__
        errors += each.exceptions
    return None
