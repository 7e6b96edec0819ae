"""Takes in what a job sends from its process, until its outcome comes."""

import asyncio

from milvaion_worker.errors import AbortReason
from milvaion_worker.execution.frames import FromRun
from milvaion_worker.jobs.running.job_log import LogItem, LogSink
from milvaion_worker.protocol.outcomes import HandlerOutcome


class Ending:
    def __init__(self, sink: LogSink) -> None:
        self._sink = sink
        self._loop = asyncio.get_running_loop()
        self._began = self._loop.time()
        self._future: asyncio.Future[HandlerOutcome | None] = self._loop.create_future()
        self._woken: asyncio.Future[None] = self._loop.create_future()

    @property
    def has_come(self) -> bool:
        return self._future.done()

    @property
    def seconds_run(self) -> float:
        return self._loop.time() - self._began

    def outcome(self) -> HandlerOutcome | None:
        """`None` unless the job has sent one. Re-raises an internal error of the sink's."""
        return self._future.result() if self._future.done() else None

    def take(self, frame: FromRun | None) -> None:
        """`None` says that the process has ended."""
        if self._future.done():
            return
        try:
            if isinstance(frame, LogItem):
                self._sink(frame)
                return
            self._future.set_result(frame)
        except Exception as error:
            self._future.set_exception(error)
        self._wake()

    async def wait(self, stop: asyncio.Future[AbortReason]) -> None:
        """Until the job has ended or is to stop. It is lighter than `asyncio.wait`."""
        stop.add_done_callback(self._wake)
        try:
            await self._woken
        finally:
            stop.remove_done_callback(self._wake)

    async def wait_at_most(self, timeout: float | None) -> None:
        await asyncio.wait((self._future,), timeout=timeout)

    def _wake(self, _: object = None) -> None:
        if not self._woken.done():
            self._woken.set_result(None)
