"""Thread isolation: jobs run inside the worker, and can only be asked to stop."""

import asyncio
import os
import queue
import threading
from collections import Counter
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any

from milvaion_worker.errors import AbortReason
from milvaion_worker.execution import stacks
from milvaion_worker.execution.backoff import Backoff
from milvaion_worker.execution.interface import SharedSlot
from milvaion_worker.execution.resources import explain_refusal
from milvaion_worker.jobs.registration.app import App, Job
from milvaion_worker.jobs.running import logging_bridge
from milvaion_worker.jobs.running.invoker import Invoker, RunRequest
from milvaion_worker.jobs.running.job_log import JobLog, LogItem, LogSink
from milvaion_worker.jobs.running.stopping import Drain, StopRequest
from milvaion_worker.options import seconds
from milvaion_worker.protocol.outcomes import HandlerOutcome, Interrupted


class ThreadExecutor:
    def __init__(self, app: App) -> None:
        self.app = app
        self.waiting: dict[_JobThread, None] = {}
        self._backoff = Backoff(self._try_again)
        self._refused: Job | None = None
        self._stuck: Counter[Job] = Counter()
        self._all_stuck = asyncio.Event()

    async def serve(self) -> None:
        with logging_bridge.installed(self.app.options.job_log_level):
            await self._all_stuck.wait()
        raise RuntimeError(
            f"{self._stuck.total()} jobs ignored the request to stop and are stuck in threads, "
            "which cannot be killed, so the worker stops. Use isolation='fork' or 'spawn', or "
            "call ctx.raise_if_aborted() in long loops."
        )

    async def wait_until_ready(self) -> None:
        """Threads need no preparation."""

    def reserve(self, job: Job, shared: SharedSlot | None = None) -> "_JobThread":
        """No slot is shared, since each thread has an event loop of its own."""
        thread = _JobThread(job, self)
        self.waiting[thread] = None
        self._start_threads()
        return thread

    def why_unavailable(self) -> str:
        return self._backoff.problem

    def why_stuck(self) -> str:
        return ""

    async def close(self) -> None:
        """There is nothing to close, since no thread is reused."""

    def count_stuck(self, job: Job, until: asyncio.Future[HandlerOutcome]) -> None:
        self._stuck[job] += 1
        until.add_done_callback(lambda _: self._stuck.subtract([job]))
        all_slots = self.app.options.max_parallel_jobs
        if self._stuck.total() >= all_slots or self._stuck[job] >= job.max_parallel:
            self._all_stuck.set()

    def _start_threads(self) -> None:
        while self.waiting and not self._backoff.is_waiting:
            thread = next(iter(self.waiting))
            try:
                thread.start()
            except (OSError, RuntimeError) as error:
                self._refused = thread.job
                cause = explain_refusal(error)
                self._backoff.fail(f"the worker cannot set up a job's thread, because {cause}")
            else:
                del self.waiting[thread]
                self._backoff.succeed()

    def _try_again(self) -> None:
        if self.waiting:
            self._start_threads()
        elif self._refused:
            # No job is waiting, so start a trial thread to see whether the shortage is over.
            self.reserve(self._refused).close()


class _JobThread:
    def __init__(self, job: Job, executor: ThreadExecutor) -> None:
        self._loop = asyncio.get_running_loop()
        self.job = job
        self.ready: asyncio.Future[None] = self._loop.create_future()
        self._executor = executor
        self._requests: queue.SimpleQueue[tuple[RunRequest, JobLog] | None] = queue.SimpleQueue()
        self._stop_request = StopRequest(cooperative=True)
        self._ended: asyncio.Future[HandlerOutcome] = self._loop.create_future()
        self._invoker = Invoker(executor.app, alone_in_process=False)
        self._thread_id = 0
        self._is_stuck = False

    def start(self) -> None:
        """Raises if the system grants no thread, or no descriptors for its event loop."""
        if not self._thread_id:
            # A daemon, so that a stuck job cannot keep the worker from exiting.
            thread = threading.Thread(target=self._work, name=f"job-{self.job.name}", daemon=True)
            thread.start()
            self._thread_id = thread.ident or 0
        if self.job.needs_event_loop:
            self._invoker.event_loop()
        self.ready.set_result(None)

    @property
    def pid(self) -> int:
        return os.getpid()

    async def stack(self) -> str:
        return stacks.own_part(stacks.of_job(self._stop_request, self._thread_id))

    async def run(
        self, request: RunRequest, sink: LogSink, stop: asyncio.Future[AbortReason]
    ) -> HandlerOutcome:
        def pass_on(entry: LogItem) -> None:
            try:
                sink(entry)
            except Exception as error:
                # Re-raised from `run`, where the attempt handles it as an internal error.
                self._stop_request.make("shutdown")
                self._end(error)

        log = JobLog(lambda entry: self._on_loop(pass_on, entry))
        self._requests.put((request, log))
        await asyncio.wait((self._ended, stop), return_when=asyncio.FIRST_COMPLETED)
        if self._ended.done():
            return self._ended.result()

        stack = await self.stack()
        self._stop_request.make(stop.result())
        grace = seconds(self._executor.app.options.kill_grace)
        await asyncio.wait((self._ended,), timeout=grace)
        if self._ended.done():
            self._ended.result()  # Re-raises an internal error, if there was one.
            return Interrupted(stack if stop.result() == "timeout" else "")
        log.close()
        await asyncio.sleep(0)  # Let the loop deliver the job's last log lines.
        self._is_stuck = True
        self._executor.count_stuck(self.job, until=self._ended)
        return Interrupted(
            f"The job did not stop within {grace:g} s. A thread cannot be killed, "
            f"so it may still be running.\n{stack}"
        )

    def announce_drain(self, drain: Drain) -> None:
        self._stop_request.read_drain = lambda: drain

    def kill(self, because: str) -> None:
        """A thread cannot be killed."""

    def still_running(self) -> asyncio.Future[HandlerOutcome] | None:
        return self._ended if self._is_stuck else None

    def close(self) -> None:
        self._executor.waiting.pop(self, None)
        self._requests.put(None)

    def _work(self) -> None:
        ending: HandlerOutcome | Exception = Interrupted()
        try:
            with closing(self._invoker):
                if queued := self._requests.get():
                    ending = self._invoker.run(*queued, self._stop_request)
        except Exception as error:
            ending = error
        finally:
            self._on_loop(self._end, ending)

    def _end(self, ending: HandlerOutcome | Exception) -> None:
        if self._ended.done():
            return
        if isinstance(ending, Exception):
            self._ended.set_exception(ending)
        else:
            self._ended.set_result(ending)

    def _on_loop(self, callback: Callable[[Any], object], argument: object) -> None:
        with suppress(RuntimeError):  # The worker has stopped.
            self._loop.call_soon_threadsafe(callback, argument)
