"""The worker's side of a process that many jobs share: it stops one, and finds whom to blame.

The only way to stop a job by force is to kill the process. A job is blamed for that only if it was
told to stop and is known to have held out, and for a crash only if it ran alone. Every other job
runs again with fewer neighbours than it had, so a culprit ends up alone.
"""

import asyncio
from dataclasses import dataclass
from math import ceil, inf

from milvaion_worker.errors import AbortReason
from milvaion_worker.execution import stacks
from milvaion_worker.execution.child import Child
from milvaion_worker.execution.ending import Ending
from milvaion_worker.execution.frames import Abort, FromRun, Numbered, Start, Stopping, Tell
from milvaion_worker.execution.shared import marks
from milvaion_worker.jobs.running.invoker import RunRequest
from milvaion_worker.jobs.running.stopping import Drain
from milvaion_worker.protocol.outcomes import Failed, HandlerOutcome, Interrupted

_BLOCKED_AFTER = 0.5
"""A loop counts as blocked if it takes longer than this, or half the grace, to hear of a stop."""
_PROBE_INTERVAL = 0.25
_BLOCKED = "The job's event loop was blocked by other code when its time ran out"


@dataclass(eq=False)
class SharedRun:
    request: RunRequest
    ending: Ending
    drain: Drain | None
    number: int = 0
    has_heard_stop: bool = False
    was_loop_blocked: bool = False
    stack: str = ""


class SharedProcess:
    def __init__(self, child: Child, *, is_reduced: bool) -> None:
        self.child = child
        self._is_reduced = is_reduced
        self._loop = asyncio.get_running_loop()
        self._runs: dict[int, SharedRun] = {}
        self._probed_at = -inf
        self._suspect: int | None = None
        """The job that the last dump of the stack shows, or that would not stop."""
        self._suspects_stack = ""
        self._company = 0
        """How many jobs the process had when it was last found blocked, or when it ended."""
        self._gone: asyncio.Task[bool] | None = None

    async def run(self, run: SharedRun, stop: asyncio.Future[AbortReason]) -> HandlerOutcome:
        child = self.child
        run.number = child.jobs_run = child.jobs_run + 1
        self._runs[run.number] = run
        try:
            child.socket.send(Start(run.number, run.request, run.drain))
            await run.ending.wait(stop)
            if run.ending.has_come:
                return run.ending.outcome() or self._outcome_of_exit(run)
            await self._stop(run, stop.result())
            return self._outcome_of_stop(run, stop.result())
        except BaseException:
            self.kill("the worker gave an attempt up")
            raise
        finally:
            del self._runs[run.number]

    def announce_drain(self, run: SharedRun, drain: Drain) -> None:
        self.child.socket.send(Tell(run.number, drain))

    def kill(self, because: str) -> None:
        self.child.kill(because)
        self._end_runs()

    def on_frame(self, frame: FromRun | Numbered) -> None:
        if not (isinstance(frame, Numbered) and (run := self._runs.get(frame.number))):
            return
        if isinstance(frame.item, Stopping):
            run.has_heard_stop, run.stack = True, stacks.own_part(frame.item.stack)
        else:
            run.ending.take(frame.item)

    def on_exit(self) -> None:
        self._read_stack()
        self._end_runs()

    async def _stop(self, run: SharedRun, reason: AbortReason) -> None:
        child = self.child
        child.socket.send(Tell(run.number, Abort(reason)))
        patience = min(_BLOCKED_AFTER, child.grace / 2)
        await run.ending.wait_at_most(patience)
        if not (run.ending.has_come or run.has_heard_stop):
            run.was_loop_blocked = True
            self._probe(reason)
        await run.ending.wait_at_most(child.grace - patience)
        self._read_stack()
        if not run.ending.has_come:
            if not (run.was_loop_blocked or self._gone):
                self._suspect, self._suspects_stack = run.number, run.stack
            self.kill(f"a job in its process did not stop within {child.grace:g} s")
            await run.ending.wait_at_most(None)

    def _outcome_of_stop(self, run: SharedRun, reason: AbortReason) -> HandlerOutcome:
        """A timeout does not count if another job has kept the loop from this one."""
        child, outcome = self.child, run.ending.outcome()
        is_suspect = run.number == self._suspect or child.jobs_run == 1
        has_heard = not run.was_loop_blocked and (run.has_heard_stop or outcome)
        if reason == "timeout" and not (has_heard or is_suspect):
            if outcome and not isinstance(outcome, Interrupted):
                return outcome
            return Interrupted(cause=_BLOCKED, concurrency=self._next_concurrency(run))
        stack = (is_suspect and self._suspects_stack) or run.stack
        if outcome:
            return Interrupted(stack if reason == "timeout" else "")
        is_gone = bool(self._gone and self._gone.result())
        detail = child.describe_stop(stack, is_gone=is_gone)
        return Interrupted(detail, has_killed_neighbours=is_suspect)

    def _probe(self, reason: AbortReason) -> None:
        """Have the process write its stack. One dump serves all jobs that time out together."""
        self._company = len(self._runs)
        if not self._gone and self._loop.time() > self._probed_at + _PROBE_INTERVAL:
            self._probed_at = self._loop.time()
            self._read_stack()
            self.child.interrupt(Abort(reason))

    def _read_stack(self) -> None:
        if dump := self.child.stacks.read_stack():
            self._suspect = marks.number_in(dump)
            self._suspects_stack = stacks.own_part(marks.without_marks(dump))

    def _end_runs(self) -> None:
        def end_all(_: object) -> None:
            for run in self._runs.values():
                run.ending.take(None)

        if self._runs and not self._gone:
            self._company = len(self._runs)
            self._gone = asyncio.create_task(self.child.wait_until_gone())
            self._gone.add_done_callback(end_all)

    def _outcome_of_exit(self, run: SharedRun) -> Failed | Interrupted:
        child = self.child
        # A process that outlasts its kill has no code yet, and is described by the kill's reason.
        code = child.exited.result() if child.exited.done() else 0
        if code is None:
            return Interrupted()
        if child.jobs_run == 1 and not child.socket.has_undelivered:
            name, after = run.request.job_name, run.ending.seconds_run
            return child.crash_of(name, code, after, self._suspects_stack)
        how = child.describe_exit(code).rstrip(",")
        cause = f"The process that this job shared with others {how}"
        return Interrupted(cause=cause, concurrency=self._next_concurrency(run))

    def _next_concurrency(self, run: SharedRun) -> int:
        """The others stay together only once, or many culprits would leave one in each round."""
        if run.number == self._suspect:
            return 1
        if self._suspect is None or self._is_reduced:
            return max(1, ceil(self._company / 2))
        return max(1, self._company - 1)
