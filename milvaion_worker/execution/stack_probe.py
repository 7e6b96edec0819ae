"""The worker's side of `inspect --stacks`: it asks a job process where its jobs are."""

import asyncio
from typing import TYPE_CHECKING

from milvaion_worker.execution import stacks
from milvaion_worker.execution.frames import Stacks
from milvaion_worker.execution.process_source import ProcessHandle
from milvaion_worker.execution.shared import marks

if TYPE_CHECKING:
    from milvaion_worker.execution.posix.stack_thread_handle import StackThreadHandle

_ASKS, _ASK_INTERVAL = 10, 0.1
_DUMP_READS, _DUMP_INTERVAL = 10, 0.05
_HOLDS_GIL = "Native code holds the GIL.\n"
_NO_THREAD = "Not known, since the job's process has no thread that could answer."
_NO_ANSWER = "Not known, since the job's process did not answer. It may be very busy."


class StackProbe:
    """It is the only reader of the stack pipe, to which a stop and a crash write as well."""

    def __init__(self, process: ProcessHandle) -> None:
        self.thread_id: int | None = None
        self._process = process
        self._unread = ""
        self._is_closed = False
        self._answer: Stacks | None = None
        self._asking: asyncio.Task[tuple[dict[int, str], str]] | None = None

    async def stack_of(self, number: int) -> str:
        """One question serves all the jobs of a shared process, and all who ask at once."""
        if not self._asking or self._asking.done():
            self._asking = asyncio.create_task(self._stacks_by_job())
        by_job, of_others = await asyncio.shield(self._asking)
        return by_job.get(number, of_others)

    def on_answer(self, answer: Stacks) -> None:
        self._answer = answer

    def read_stack(self) -> str:
        """What a stop or a crash has written since the last call."""
        self._take_dump()
        text, self._unread = self._unread, ""
        return text

    def close(self) -> None:
        self._is_closed = True

    async def _stacks_by_job(self) -> tuple[dict[int, str], str]:
        answer = await self._ask()
        by_job = {job: stack for stack, jobs in answer.jobs_by_stack.items() for job in jobs}
        return by_job, answer.of_others

    async def _ask(self) -> Stacks:
        if not self.thread_id:
            return Stacks({}, _NO_THREAD)
        from milvaion_worker.execution.posix.stack_thread_handle import StackThreadHandle

        thread, self._answer = StackThreadHandle(self._process.pid, self.thread_id), None
        is_gil_kept = None
        for _ in range(_ASKS):  # A signal is lost if the thread is not waiting for it.
            thread.ask()
            await asyncio.sleep(_ASK_INTERVAL)
            if self._answer or self._is_closed:
                return self._answer or Stacks({}, _NO_ANSWER)
            is_gil_kept = is_gil_kept or thread.watch_gil()
        return await self._dump(thread) if is_gil_kept and is_gil_kept() else Stacks({}, _NO_ANSWER)

    async def _dump(self, thread: "StackThreadHandle") -> Stacks:
        self._take_dump()  # One that came too late for an earlier question.
        thread.dump()
        for _ in range(_DUMP_READS):
            await asyncio.sleep(_DUMP_INTERVAL)
            if not self._read() and (dump := self._take_dump()):
                stack = _HOLDS_GIL + stacks.of_dumped_threads(marks.without_marks(dump))
                if (number := marks.number_in(dump)) is None:
                    return Stacks({}, stack)
                return Stacks({stack: [number]}, "Another job in its process holds the GIL.")
        return Stacks({}, _NO_ANSWER)

    def _take_dump(self) -> str:
        self._read()
        dump, self._unread = stacks.split_off_thread_dump(self._unread)
        return dump

    def _read(self) -> bool:
        text = "" if self._is_closed else self._process.read_stack()
        self._unread += text
        return bool(text)
