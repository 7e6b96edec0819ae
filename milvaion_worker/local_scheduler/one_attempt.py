"""Runs one attempt with no worker around it, in this process or as in production."""

import asyncio
import contextvars
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import closing
from dataclasses import replace
from typing import TypeVar

from milvaion_worker.errors import AbortReason, JobAborted
from milvaion_worker.execution.isolations import MakeExecutor, prepared_executor
from milvaion_worker.execution.serving import serving
from milvaion_worker.jobs.registration.app import App, Job
from milvaion_worker.jobs.running import logging_bridge
from milvaion_worker.jobs.running.context import JobContext
from milvaion_worker.jobs.running.invoker import Invoker, RunRequest
from milvaion_worker.jobs.running.job_log import JobLog, LogSink
from milvaion_worker.jobs.running.stopping import StopRequest
from milvaion_worker.local_scheduler.embedded import EmbeddedScheduler
from milvaion_worker.local_scheduler.link import Link, with_local_clients
from milvaion_worker.local_scheduler.rpc import LocalRpc
from milvaion_worker.protocol import outcomes
from milvaion_worker.protocol.outcomes import Outcome
from milvaion_worker.runtime.lifecycle.event_loop import run_on_new_loop

T = TypeVar("T")

_JOBS_OWN_ERRORS = (Exception, SystemExit, asyncio.CancelledError, JobAborted)
_AVAILABILITY_CHECK_INTERVAL = 1.0


def run_here(app: App, scheduler: EmbeddedScheduler, request: RunRequest, sink: LogSink) -> Outcome:
    app = with_local_clients(app, Link(None, scheduler))
    return _off_any_loop(lambda: _invoke(app, request, sink))


def run_isolated(
    app: App, scheduler: EmbeddedScheduler, request: RunRequest, sink: LogSink
) -> Outcome:
    job = app[request.job_name]
    with closing(LocalRpc(scheduler)) as rpc:
        app = replace(app, jobs={job.name.lower(): job})
        app = with_local_clients(app, Link(rpc.address, scheduler))
        with prepared_executor(app) as make_executor:
            rpc.serve()
            work = _execute(app, make_executor, job, request, sink)
            return _off_any_loop(lambda: run_on_new_loop(work))


def _invoke(app: App, request: RunRequest, sink: LogSink) -> Outcome:
    for_the_caller: list[BaseException] = []

    def watch(_ctx: JobContext) -> Iterator[None]:
        try:
            yield
        except _JOBS_OWN_ERRORS:
            raise
        except BaseException as error:  # Ctrl+C, pytest.fail() or the test's own timeout.
            for_the_caller.append(error)
            raise

    with (
        logging_bridge.installed(app.options.job_log_level),
        closing(Invoker(replace(app, hooks=(watch, *app.hooks)), alone_in_process=True)) as invoker,
    ):
        outcome = invoker.run(request, JobLog(sink), StopRequest(cooperative=True))
    if for_the_caller:
        raise for_the_caller[0]
    return outcome


async def _execute(
    app: App, make_executor: MakeExecutor, job: Job, request: RunRequest, sink: LogSink
) -> Outcome:
    loop = asyncio.get_running_loop()
    executor = make_executor(app)
    stop: asyncio.Future[AbortReason] = loop.create_future()
    async with serving(executor) as service:
        with closing(executor.reserve(job)) as reservation:
            while not reservation.ready.done():
                await asyncio.wait((reservation.ready,), timeout=_AVAILABILITY_CHECK_INTERVAL)
                if service.done():
                    service.result()
                if not reservation.ready.done() and (problem := executor.why_unavailable()):
                    raise RuntimeError(f"The job cannot start: {problem}.")
            began = loop.time()
            if job.timeout:
                loop.call_later(job.timeout, stop.set_result, "timeout")
            outcome = await reservation.run(request, sink, stop)
            duration = loop.time() - began
    if isinstance(outcome, outcomes.Interrupted) and stop.done():
        return outcomes.timed_out(job.timeout, duration, outcome)
    return outcome


def _off_any_loop(work: Callable[[], T]) -> T:
    """Run `work` outside an async test's event loop, in which a job's own loop cannot run."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass  # `work` is called below, or this error would be chained to the job's exceptions.
    else:
        return _in_thread(work)
    return work()


def _in_thread(work: Callable[[], T]) -> T:
    """Use a daemon thread, not a pool, so that a hung job cannot outlast the test's timeout."""
    ended: Future[T] = Future()

    def run() -> None:
        try:
            ended.set_result(work())
        except BaseException as error:
            ended.set_exception(error)

    thread = threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=True)
    thread.start()
    thread.join()
    return ended.result()
