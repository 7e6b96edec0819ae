"""The job's side of a shared process: each job is a task on one event loop.

A thread reads the worker's frames, so that a job which keeps the loop busy still learns of a stop
or a drain.
"""

import asyncio
import os
import threading
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from contextvars import Context, ContextVar
from dataclasses import dataclass
from functools import partial

from milvaion_worker.execution import stacks
from milvaion_worker.execution.exit_codes import exit_code_for
from milvaion_worker.execution.frames import (
    FromJob,
    FromRun,
    Numbered,
    Stacks,
    Start,
    Stopping,
    Tell,
    ToJob,
)
from milvaion_worker.execution.output import flush_output
from milvaion_worker.execution.resources import raise_descriptor_limit_for
from milvaion_worker.execution.shared import marks
from milvaion_worker.execution.shared.thread_calls import ThreadCalls, of_no_job, track_thread_calls
from milvaion_worker.jobs.running.event_loop import bound_to_task
from milvaion_worker.jobs.running.invoker import Invoker
from milvaion_worker.jobs.running.job_log import JobLog
from milvaion_worker.jobs.running.stopping import Drain, StopRequest
from milvaion_worker.jobs.running.this_process import OWN_THREAD, this_process
from milvaion_worker.protocol.outcomes import Failed, HandlerOutcome, Interrupted

_SPARE_THREADS = 32
_MOST_STACKS = 25
"""So many stacks of the greatest length still fit in a frame."""
_TOO_MANY_STACKS = "Not known, since its process has jobs in too many places, or it has just begun."
_CANCELLED = "Other code in the job's shared process has cancelled its task, or one that it awaited"
_NO_THREAD = "The system refused a thread for the job's shared process"

_number: ContextVar[int] = ContextVar("milvaion_job_number")


@dataclass
class _Job:
    log: JobLog
    stop: StopRequest
    drain: Drain | None
    coroutine: object = None


class SharedLoop:
    def __init__(
        self, invoker: Invoker, receive: Callable[[], ToJob | None], send: Callable[[FromJob], None]
    ) -> None:
        this_process.is_shared = True
        self._invoker = invoker
        self._receive = receive
        self._send = send
        self._sending = threading.Lock()
        self._pid, self._thread_id = os.getpid(), threading.get_ident()
        self._loop = invoker.share_event_loop(self._opening)
        track_thread_calls(self._loop)
        self._locks = defaultdict[object, asyncio.Lock](asyncio.Lock)
        self._jobs: dict[int, _Job] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._has_hung_up = False
        self._concurrency = 1
        self._most_jobs = 0

    def serve(self, first: Start) -> None:
        """Until the worker hangs up."""
        self._concurrency = self._invoker.app[first.request.job_name].concurrency
        raise_descriptor_limit_for(self._concurrency)
        self._renew_threads()
        self._take(first)
        try:
            threading.Thread(target=self._read_frames, name=OWN_THREAD, daemon=True).start()
        except RuntimeError:  # That is no fault of the job's, which needs no thread if it is alone.
            self._tell(first.number, Interrupted(cause=_NO_THREAD, concurrency=1))
            os._exit(1)
        while not self._has_hung_up:
            # asyncio lets these two end the loop, from any task that a job has started.
            with suppress(SystemExit, KeyboardInterrupt):
                self._loop.run_forever()

    def mark_of_running_job(self) -> str:
        """For a signal handler. Unlike the stack, this knows the tasks that a job has started."""
        return f"{marks.mark_of(number)}\n" if (number := _number.get(None)) else ""

    def send_stacks(self) -> None:
        """From another thread, so that it works while a job blocks the loop."""
        is_busy = asyncio.current_task(self._loop) is not None
        running = stacks.of_thread(self._thread_id) if is_busy else ""
        running_job, running = marks.number_in(running), stacks.own_part(running)
        instead = stacks.as_another_task(running)
        jobs_by_stack = defaultdict[str, list[int]](list)
        for number, job in self._jobs.copy().items():
            if number == running_job:
                jobs_by_stack[running].append(number)
            elif job.coroutine:
                waiting = stacks.of_coroutines([job.coroutine]) + instead
                jobs_by_stack[stacks.own_part(waiting)].append(number)
        rarest = sorted(jobs_by_stack.items(), key=lambda each: len(each[1]))[:_MOST_STACKS]
        with self._sending:
            self._send(Stacks(dict(rarest), _TOO_MANY_STACKS))

    def abandon_after_fork(self) -> None:
        for job in self._jobs.values():
            job.log.abandon_after_fork()

    @asynccontextmanager
    async def _opening(self, dependency: object) -> AsyncIterator[None]:
        """One job opens it for all, and is not to answer for its threads."""
        async with self._locks[dependency]:
            with of_no_job():
                yield

    def _read_frames(self) -> None:
        while frame := self._receive():
            self._take(frame)
        self._loop.call_soon_threadsafe(self._hang_up)

    def _hang_up(self) -> None:
        self._has_hung_up = True
        self._loop.stop()

    def _take(self, frame: ToJob) -> None:
        if isinstance(frame, Start):
            log, stop = JobLog(partial(self._tell, frame.number)), StopRequest(cooperative=False)
            job = self._jobs[frame.number] = _Job(log, stop, frame.drain)
            stop.read_drain = lambda: job.drain
            self._loop.call_soon_threadsafe(self._start, frame, job, context=Context())
        elif isinstance(frame, Tell) and (told := self._jobs.get(frame.number)):
            if isinstance(frame.news, Drain):
                told.drain = frame.news
            else:
                self._loop.call_soon_threadsafe(self._confirm_stop, frame.number, told.stop)
                told.stop.make(frame.news.reason)

    def _start(self, start: Start, job: _Job) -> None:
        _number.set(start.number)
        self._most_jobs = max(self._most_jobs, len(self._jobs))
        job.coroutine = coroutine = marks.marked(start.number, self._run(start, job))
        task = self._loop.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(partial(self._on_task_done, start.number))

    def _on_task_done(self, number: int, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if (job := self._jobs.get(number)) and not job.stop.reason:  # Cancelled before it began.
            self._end(number, self._cancelled_by_neighbour())

    async def _run(self, start: Start, job: _Job) -> None:
        task = asyncio.current_task()
        assert task
        calls = ThreadCalls()
        try:
            with bound_to_task(job.stop, task, lambda: [task.get_coro()]):
                outcome = await self._invoker.run_as_task(start.request, job.log, job.stop)
        except BaseException as error:
            # A fork of the job's own has raised, or the SDK has: the invoker catches all else.
            code = exit_code_for(error)
            flush_output()
            os._exit(code)
        flush_output()
        if os.getpid() != self._pid:  # The job forked, and its child has returned from the handler.
            os._exit(0)
        raised = outcome.raised if isinstance(outcome, Failed) else None
        if was_cancelled := bool(raised and raised.type_name == "CancelledError"):
            outcome = self._cancelled_by_neighbour()
        if job.stop.reason or was_cancelled:
            await calls.wait()
        elif calls.has_abandoned:
            self._renew_threads()
        self._end(start.number, outcome)

    def _end(self, number: int, outcome: HandlerOutcome) -> None:
        del self._jobs[number]
        self._tell(number, outcome)

    def _cancelled_by_neighbour(self) -> Interrupted:
        """As when a job cancels `asyncio.all_tasks()`. One that cancels itself ends up alone."""
        return Interrupted(cause=_CANCELLED, concurrency=max(1, self._most_jobs // 2))

    def _renew_threads(self) -> None:
        """The usual pool is too small for so many jobs, and abandoned calls would use any up."""
        self._loop.set_default_executor(ThreadPoolExecutor(self._concurrency + _SPARE_THREADS))

    def _confirm_stop(self, number: int, stop: StopRequest) -> None:
        self._tell(number, Stopping(stacks.of_waiting_tasks(stop)))

    def _tell(self, number: int, item: FromRun | Stopping) -> None:
        with self._sending:
            self._send(Numbered(number, item))
