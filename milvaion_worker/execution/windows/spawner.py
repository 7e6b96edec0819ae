"""Starts job processes on Windows. It needs no template, since job objects end with the worker."""

import asyncio
import threading
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from typing import Any

import psutil

from milvaion_worker.execution.process_source import UNKILLABLE_AFTER, MemoryLimit, SourceListener
from milvaion_worker.execution.resources import explain_refusal
from milvaion_worker.execution.windows.process_tree import ProcessTree


class Spawner:
    """Each process has a thread that starts it and waits for it, since both block."""

    is_silent = False

    def __init__(self, listener: SourceListener) -> None:
        self._listener = listener
        self._loop = asyncio.get_running_loop()
        self._trees: dict[int, ProcessTree] = {}
        self._threads: set[threading.Thread] = set()
        self._is_closed = False

    def why_stuck(self) -> str:
        return ""

    def ask_for_process(self) -> None:
        if self._is_closed:
            return
        thread = threading.Thread(target=self._run_process, name="milvaion-spawner", daemon=True)
        try:
            thread.start()
        except RuntimeError as error:
            self._tell(self._listener.on_start_failed, explain_refusal(error))
        else:
            self._threads = {thread, *filter(threading.Thread.is_alive, self._threads)}

    def bytes_in_use(self, pid: int) -> int:
        return psutil.Process(pid).memory_info().vms  # On Windows, this is the committed memory.

    def find_excesses(self, limits: Sequence[MemoryLimit]) -> dict[MemoryLimit, int]:
        excesses = {}
        for limit in limits:
            used = -(limit.warmed_bytes or 0)
            for pid in tree.pids() if (tree := self._trees.get(limit.pid)) else ():
                with suppress(psutil.Error, OSError):
                    used += self.bytes_in_use(pid)
            if used > limit.limit_bytes:
                excesses[limit] = used
        return excesses

    async def watch(self) -> str:
        """Never returns, since there is no template that could fail."""
        return await asyncio.Future[str]()

    def close(self) -> None:
        self._is_closed = True
        for tree in list(self._trees.values()):
            tree.kill()
        for thread in self._threads:
            thread.join(UNKILLABLE_AFTER)

    def _run_process(self) -> None:
        try:
            tree = ProcessTree()
        except OSError as error:
            self._tell(self._listener.on_start_failed, explain_refusal(error))
            return
        self._trees[tree.pid] = tree
        self._tell(self._listener.on_started, tree, tree.connection)
        if self._is_closed:
            with closing(tree), tree.connection:
                tree.kill()
        code = tree.wait()
        del self._trees[tree.pid]
        self._tell(self._listener.on_exited, tree.pid, code)

    def _tell(self, method: Callable[..., None], *arguments: Any) -> None:
        def call() -> None:
            if not self._is_closed:
                method(*arguments)

        with suppress(RuntimeError):  # The worker has stopped.
            self._loop.call_soon_threadsafe(call)
