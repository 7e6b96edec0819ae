"""Fork isolation: hand each job a process, fresh from the template or reused."""

import asyncio
import os
import resource
import signal
import threading
from collections import deque
from contextlib import suppress

from milvaion_worker.errors import AbortReason
from milvaion_worker.execution import frames, memory_limit, system
from milvaion_worker.execution.child import Child
from milvaion_worker.execution.frames import Exited, Fork, Forked, ForkFailed, FromTemplate
from milvaion_worker.execution.link import Link
from milvaion_worker.execution.template import Template
from milvaion_worker.jobs.app import App, Job
from milvaion_worker.jobs.invoker import Order
from milvaion_worker.jobs.job_log import LogSink
from milvaion_worker.options import seconds
from milvaion_worker.protocol.outcomes import Failed, HandlerOutcome, Interrupted

_SPARES = 2
"""Forked ahead, so that a job seldom waits for a fork."""
_HEAD_START = 0.003


class ForkExecutor:
    def __init__(self, app: App, template: Template) -> None:
        self._grace = seconds(app.options.kill_grace)
        self._slots = app.options.max_parallel_jobs
        self._loop = asyncio.get_running_loop()
        self._template_died: asyncio.Future[None] = self._loop.create_future()
        self._children: dict[int, Child] = {}
        self._spares: deque[Child] = deque()
        self._idle: dict[Child, Job] = {}
        """Used processes that wait for their job name's next job, oldest first."""
        self._waiting: deque[asyncio.Future[Child | Failed | Interrupted]] = deque()
        self._forks_asked = 0
        self._template = Link(
            template.connection,
            frames.FROM_TEMPLATE,
            self._on_frame,
            self._on_template_death,
            takes_descriptors=True,
        )
        _allow_descriptors(8 * self._slots + 256)

    async def serve(self) -> None:
        # Off the main thread we are a guest, and the host's children are not ours to reap.
        if system.inherits_orphans() and threading.current_thread() is threading.main_thread():
            self._loop.add_signal_handler(signal.SIGCHLD, _reap_orphans)
            _reap_orphans()
        self._fork_ahead()
        await asyncio.shield(self._template_died)
        raise RuntimeError(
            "The process that forks jobs has died, so the worker stops. Its jobs go back to the "
            "queue. The usual cause is running out of memory."
        )

    async def run(
        self, job: Job, order: Order, sink: LogSink, stop: asyncio.Future[AbortReason]
    ) -> HandlerOutcome:
        child = self._take_idle(job) or await self._take_fresh()
        if not isinstance(child, Child):
            return child
        is_last = child.jobs_run + 1 == job.jobs_per_process
        limit = job.memory_limit_mb
        guard = limit and asyncio.create_task(memory_limit.enforce(limit, child))
        outcome = await child.run(order, sink, stop, is_last=is_last, grace=self._grace)
        if guard:
            guard.cancel()
        if child.can_take_job and not is_last:
            self._keep_idle(child, job)
        else:
            child.retire(self._grace)
        return outcome

    def still_running(self, order: Order) -> None:
        """A process can always be killed."""

    async def close(self) -> None:
        for child in self._children.values():
            child.retire(self._grace)
        if used := [child.exited for child in self._children.values() if child.jobs_run]:
            await asyncio.wait(used, timeout=self._grace)
        self._template.close()
        self._forget_children()

    def _take_idle(self, job: Job) -> Child | None:
        for child in reversed(self._idle):
            if self._idle[child] is job and child.can_take_job:
                del self._idle[child]
                return child
        return None

    def _keep_idle(self, child: Child, job: Job) -> None:
        self._idle[child] = job
        if len(self._idle) > 2 * self._slots:
            oldest = next(iter(self._idle))
            del self._idle[oldest]
            oldest.retire(self._grace)

    async def _take_fresh(self) -> Child | Failed | Interrupted:
        if self._template_died.done():
            return Interrupted()
        taken: asyncio.Future[Child | Failed | Interrupted] = self._loop.create_future()
        while self._spares and not self._spares[0].can_take_job:
            self._spares.popleft()
        if self._spares:
            taken.set_result(self._spares.popleft())
        else:
            self._waiting.append(taken)
        # While a spare is left, the job gets going before the fork takes a core.
        self._loop.call_later(_HEAD_START if self._spares else 0, self._fork_ahead)
        return await taken

    def _fork_ahead(self) -> None:
        while len(self._spares) + self._forks_asked < len(self._waiting) + _SPARES:
            self._forks_asked += 1
            self._template.send(Fork())

    def _on_frame(self, frame: FromTemplate) -> None:
        match frame:
            case Forked(pid):
                self._forks_asked -= 1
                take = self._template.descriptors.popleft
                child = self._children[pid] = Child(pid, take(), take(), self._template.send)
                if not self._answer_waiter(child):
                    self._spares.append(child)
            case ForkFailed(error):
                self._forks_asked -= 1
                self._answer_waiter(Failed(f"The worker could not fork a process: {error}."))
            case Exited(pid, code):
                child = self._children.pop(pid)
                self._idle.pop(child, None)
                if child in self._spares:
                    self._spares.remove(child)
                child.on_exit(code)

    def _answer_waiter(self, answer: Child | Failed | Interrupted) -> bool:
        while self._waiting:
            if not (waiter := self._waiting.popleft()).done():
                waiter.set_result(answer)
                return True
        return False

    def _on_template_death(self, _garbled: bool) -> None:
        self._template_died.set_result(None)
        for pid in self._children:
            system.kill_group(pid)
        self._forget_children()

    def _forget_children(self) -> None:
        self._spares.clear()
        self._idle.clear()
        while self._children:
            self._children.popitem()[1].on_exit(None)
        while self._answer_waiter(Interrupted()):
            pass


def _allow_descriptors(wanted: int) -> None:
    """Each process costs the worker two. Jobs keep the limit that the template was forked with."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < wanted:
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (min(wanted, hard) if hard > 0 else wanted, hard)
        )


def _reap_orphans() -> None:
    """As PID 1 the worker inherits what a container's exec probes leave behind."""
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
