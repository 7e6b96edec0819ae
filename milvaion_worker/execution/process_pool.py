"""The job processes of one isolation: those that are starting, spare, busy or idle."""

import asyncio
import socket
from collections import deque
from collections.abc import Callable

from milvaion_worker.execution.backoff import Backoff
from milvaion_worker.execution.child import Child
from milvaion_worker.execution.frames import LoadFailed, Ready
from milvaion_worker.execution.interface import SharedSlot
from milvaion_worker.execution.process_source import (
    UNKILLABLE_AFTER,
    ProcessHandle,
    ProcessSource,
    SourceListener,
)
from milvaion_worker.execution.resources import IDLE_PROCESSES_PER_SLOT
from milvaion_worker.jobs.registration.app import App, Job
from milvaion_worker.options import seconds

SPARES = 2
"""Started ahead, so that a job seldom waits for its process."""

_REFILL_DELAY = 0.003
_RECHECK_DELAY = 1.0
_MOST_ASKED = 16
"""Descriptors in transit to the worker count toward the template's limit on open files."""

Receiver = Callable[[Child], None]
Owner = Job | SharedSlot
OpenSource = Callable[[SourceListener], ProcessSource]


class ProcessPool:
    _longest_start: float
    _what_holds_up_a_start: str
    _cannot_start: str

    def __init__(self, app: App, open_source: OpenSource) -> None:
        self.source = open_source(self)
        self._backoff = Backoff(self.start_ahead)
        self._grace = seconds(app.options.kill_grace)
        self._spares_wanted = SPARES
        self._most_idle = IDLE_PROCESSES_PER_SLOT * app.options.max_parallel_jobs
        self._loop = asyncio.get_running_loop()
        self._asked = 0
        self._children: dict[int, Child] = {}
        self._starting: dict[Child, asyncio.TimerHandle] = {}
        """Not yet ready for a job. Each is killed when its timer fires."""
        self._spares: deque[Child] = deque()
        self._idle: dict[Child, Owner] = {}
        """Reusable processes, oldest first. Each serves only the owner that it last had."""
        self._exiting: dict[Child, float] = {}
        """Retired processes that may still be running exit hooks, each with its deadline."""
        self._waiting: dict[Receiver, None] = {}

    async def wait_until_ready(self) -> None:
        """Raises if the app's jobs cannot run this way at all."""

    def request(self, owner: Owner, receive: Receiver) -> None:
        """Call `receive` with a process, now or once there is one."""
        if child := self._take_idle(owner):
            receive(child)
            return
        self._waiting[receive] = None
        self._hand_out()
        # While a spare is left, delay the next, so that it does not compete with the job's start.
        self._loop.call_later(_REFILL_DELAY if self._spares else 0, self.start_ahead)

    def withdraw(self, receive: Receiver) -> None:
        del self._waiting[receive]

    def take_back(self, child: Child, owner: Owner) -> None:
        if not child.can_take_job:
            self._retire(child)
        elif not child.jobs_run:
            self._spares.append(child)
            self._hand_out()
        else:
            self._idle[child] = owner
            self._retire_idle(keep=self._most_idle)

    def why_unavailable(self) -> str:
        """Empty while a spare exists: a job can start, and the spare may be why no more do."""
        return "" if self._spares else self._backoff.problem

    def start_ahead(self) -> None:
        if self._backoff.is_waiting:
            return
        if self._are_many_exiting():
            self._loop.call_later(_RECHECK_DELAY, self.start_ahead)  # In case none of them can die.
            return
        coming = len(self._starting) + self._asked
        wanted = len(self._waiting) + self._spares_wanted - len(self._spares) - coming
        if self._backoff.problem:
            wanted = min(wanted, 1 - coming)
        for _ in range(min(wanted, _MOST_ASKED - self._asked)):
            self._asked += 1
            self.source.ask_for_process()

    def on_started(self, process: ProcessHandle, connection: socket.socket) -> None:
        self._asked -= 1
        child = Child(process, connection, self.source, self._grace, self._on_startup_frame)
        self._children[child.pid] = child
        because = f"it was still {self._what_holds_up_a_start} after {self._longest_start:g} s"
        self._starting[child] = self._loop.call_later(self._longest_start, child.kill, because)
        self.start_ahead()

    def on_start_failed(self, cause: str) -> None:
        self._asked -= 1
        self._fail(f"the worker {self._cannot_start}, because {cause}")
        if not self._spares:
            # An idle process serves one job name only, so free its resources for any job.
            self._retire_idle(keep=0)

    def on_exited(self, pid: int, code: int) -> None:
        if not (child := self._children.pop(pid, None)):
            return
        self._idle.pop(child, None)
        if child in self._spares:
            self._spares.remove(child)
            self._loop.call_later(_RECHECK_DELAY, self.start_ahead)
        child.on_exit(code)
        if self._exiting.pop(child, None) and len(self._exiting) >= self._most_idle:
            self.start_ahead()
        if timer := self._starting.pop(child, None):
            timer.cancel()
            self._fail(f"a new process {child.describe_exit(code)} before it could take a job")

    async def close(self) -> None:
        for child in self._children.values():
            child.retire()
        ending = [child.exited for child in self._children.values() if self._has_run_app(child)]
        if ending and not self.source.is_silent:
            await asyncio.wait(ending, timeout=self._grace)
        self.source.close()
        self._forget_children()

    def kill_all(self) -> None:
        """Kill every job from the worker, for when the source has failed and cannot."""
        for child in self._children.values():
            child.kill_with_orphans("the worker stops")
        self._forget_children()

    def _retire(self, child: Child) -> None:
        child.retire()
        if not child.exited.done():
            self._exiting[child] = self._loop.time() + self._grace + UNKILLABLE_AFTER

    def _are_many_exiting(self) -> bool:
        """If so, none is started, or slow exit hooks would pile up processes beyond the slots."""
        if len(self._exiting) <= self._most_idle:
            return False
        now = self._loop.time()
        self._exiting = {child: end for child, end in self._exiting.items() if end > now}
        return len(self._exiting) > self._most_idle

    def _has_run_app(self, child: Child) -> bool:
        """If so, the process may have something to clean up as it exits."""
        return child.jobs_run > 0

    def _fail(self, problem: str) -> None:
        self._backoff.fail(problem)

    def _on_startup_frame(self, child: Child, frame: Ready | LoadFailed) -> None:
        if timer := self._starting.pop(child, None):
            timer.cancel()
            self._admit(child, frame)

    def _admit(self, child: Child, frame: Ready | LoadFailed) -> None:
        self._spares.append(child)
        self._hand_out()
        if self._backoff.problem:
            self._backoff.succeed()
            self.start_ahead()

    def _hand_out(self) -> None:
        while self._waiting and self._spares:
            if (child := self._spares.popleft()).can_take_job:
                receive = next(iter(self._waiting))
                del self._waiting[receive]
                receive(child)

    def _take_idle(self, owner: Owner) -> Child | None:
        for child in reversed(self._idle):
            if self._idle[child] is owner and child.can_take_job:
                del self._idle[child]
                return child
        return None

    def _retire_idle(self, *, keep: int) -> None:
        while len(self._idle) > keep:
            oldest = next(iter(self._idle))
            del self._idle[oldest]
            self._retire(oldest)

    def _forget_children(self) -> None:
        self._spares.clear()
        self._idle.clear()
        while self._children:
            self._children.popitem()[1].on_exit(None)
