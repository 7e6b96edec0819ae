"""The worker's side of `inspect --stacks`: it asks a job process where its jobs are."""

import asyncio
from collections.abc import Callable

from milvaion_worker.execution import stacks
from milvaion_worker.execution.frames import Stacks
from milvaion_worker.execution.process_source import ProcessHandle
from milvaion_worker.execution.shared import marks

_ASKS, _ASK_INTERVAL = 10, 0.1
"""A dump is safe only while no Python code runs, so the thread first has 1 s to get the GIL."""
_DUMP_READS, _DUMP_INTERVAL = 10, 0.05
_HOLDS_GIL = "Native code holds the GIL.\n"
_NO_THREAD = "Not known, since the system refused a thread or is not Linux."
_NO_ANSWER = "Not known, since the job's process did not answer."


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
        self._answer = None
        for _ in range(_ASKS):  # A signal is lost if the thread is not waiting for it.
            self._signal(self._process.ask_for_stacks)
            await asyncio.sleep(_ASK_INTERVAL)
            if self._answer or self._is_closed:
                return self._answer or Stacks({}, _NO_ANSWER)
        return await self._dump()

    async def _dump(self) -> Stacks:
        self._take_dump()  # One that came too late for an earlier question.
        self._signal(self._process.dump_stacks)
        for _ in range(_DUMP_READS):
            await asyncio.sleep(_DUMP_INTERVAL)
            if not self._read() and (dump := self._take_dump()):
                stack = _HOLDS_GIL + stacks.of_dumped_threads(marks.without_marks(dump))
                if (number := marks.number_in(dump)) is None:
                    return Stacks({}, stack)
                return Stacks({stack: [number]}, "Another job in its process holds the GIL.")
        return Stacks({}, _NO_ANSWER)

    def _signal(self, send: Callable[[int], None]) -> None:
        if self.thread_id and not self._is_closed:
            send(self.thread_id)

    def _take_dump(self) -> str:
        self._read()
        dump, self._unread = stacks.split_off_thread_dump(self._unread)
        return dump

    def _read(self) -> bool:
        text = "" if self._is_closed else self._process.read_stack()
        self._unread += text
        return bool(text)
