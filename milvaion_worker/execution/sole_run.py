"""The worker's side of a job that has its process to itself."""

import asyncio

from milvaion_worker.errors import AbortReason
from milvaion_worker.execution import stacks
from milvaion_worker.execution.child import Child
from milvaion_worker.execution.ending import Ending
from milvaion_worker.execution.frames import Abort, FromRun, Numbered, Run
from milvaion_worker.jobs.running.invoker import RunRequest
from milvaion_worker.jobs.running.job_log import LogSink
from milvaion_worker.protocol.outcomes import Failed, HandlerOutcome, Interrupted


class SoleRun:
    def __init__(self, child: Child, request: RunRequest, sink: LogSink) -> None:
        self._child = child
        self._request = request
        self._ending = Ending(sink)
        self._stack = ""

    async def run(
        self, stop: asyncio.Future[AbortReason], *, is_last: bool
    ) -> HandlerOutcome | None:
        """`None` if the process died before it had read the request, so that nothing ran."""
        child = self._child
        child.jobs_run += 1
        child.has_last_job = is_last
        if child.exited.done():
            return None
        child.listener = self
        try:
            child.socket.send(Run(self._request, is_last))
            await self._ending.wait(stop)
            if self._ending.has_come:
                return self._ending.outcome() or self._outcome_of_exit()
            return await self._stop(stop.result())
        except BaseException:
            child.kill("the worker gave the attempt up")
            raise
        finally:
            child.listener = None

    def on_frame(self, frame: FromRun | Numbered) -> None:
        if not isinstance(frame, Numbered):
            self._ending.take(frame)

    def on_exit(self) -> None:
        self._read_stack()
        self._ending.take(None)

    async def _stop(self, reason: AbortReason) -> Interrupted:
        child = self._child
        child.has_last_job = True
        # With data still unsent, the job has not even read its request.
        if not child.socket.is_behind:
            child.interrupt(Abort(reason))
            await self._ending.wait_at_most(child.grace)
        if self._ending.has_come:
            self._ending.outcome()  # Re-raises an internal error, if there was one.
            child.retire()
        else:
            child.kill(f"it did not stop within {child.grace:g} s")
        is_gone = await child.wait_until_gone()
        self._read_stack()
        stack = self._stack if child.killed_because or reason == "timeout" else None
        return Interrupted(child.describe_stop(stack, is_gone=is_gone))

    def _outcome_of_exit(self) -> Failed | Interrupted | None:
        child = self._child
        if (code := child.exited.result()) is None:
            return Interrupted()
        # A running job leaves the frames of a drain unread, so those prove nothing.
        is_request_unread = child.socket.has_undelivered and not child.is_draining
        if code < 0 and is_request_unread and not child.killed_because:
            return None
        return child.crash_of(self._request.job_name, code, self._ending.seconds_run, self._stack)

    def _read_stack(self) -> None:
        self._stack = stacks.own_part(self._child.stacks.read_stack()) or self._stack
