"""The pool of spawned job processes, each of which has to import the app before it is ready."""

import asyncio
import pickle
import socket

import psutil

from milvaion_worker.errors import ConfigurationError
from milvaion_worker.execution.child import Child
from milvaion_worker.execution.frames import Load, LoadFailed, Ready
from milvaion_worker.execution.process_pool import SPARES, OpenSource, ProcessPool
from milvaion_worker.execution.process_source import ProcessHandle
from milvaion_worker.execution.resources import explain_refusal
from milvaion_worker.execution.spawn.blueprint import WHY_IMPORT, Blueprint
from milvaion_worker.execution.spawn.code_stamps import KnownCode
from milvaion_worker.jobs.registration.app import App
from milvaion_worker.protocol.text import clean


class SpawnPool(ProcessPool):
    _longest_start = 600.0
    _what_holds_up_a_start = "importing the app or in a warm-up"
    _cannot_start = "cannot start a process"

    def __init__(
        self, app: App, open_source: OpenSource, blueprint: Blueprint, known_code: KnownCode
    ) -> None:
        super().__init__(app, open_source)
        self._logger = app.options.logger
        self._blueprint = pickle.dumps(blueprint)
        self._known_code = known_code
        self._last_warning = ""
        # Each spare holds a whole copy of the app, so start none that no job could use.
        self._spares_wanted = min(SPARES, app.most_parallel("spawn"))
        self._first_start = asyncio.Event()
        self._first_failure: Exception | None = None

    async def wait_until_ready(self) -> None:
        if self._spares_wanted:
            await self._first_start.wait()
        if self._first_failure:
            raise self._first_failure

    def on_started(self, process: ProcessHandle, connection: socket.socket) -> None:
        super().on_started(process, connection)
        self._children[process.pid].socket.send(Load(self._blueprint, self._known_code.stamps))

    def _has_run_app(self, child: Child) -> bool:
        return child not in self._starting

    def _fail(self, problem: str) -> None:
        super()._fail(problem)
        self._end_first_start(RuntimeError(f"No job can be spawned: {problem}."))

    def _admit(self, child: Child, frame: Ready | LoadFailed) -> None:
        if changed := self._known_code.find_changes(frame.stamps):
            child.warning = self._warn_of_changed_code(changed)
        if isinstance(frame, LoadFailed):
            child.retire()
            refusal = f"{WHY_IMPORT}, and that failed. {frame.problem}"
            self._end_first_start(ConfigurationError(refusal))
            self._fail(f"a new process could not import the app. {frame.problem.rstrip('.')}")
            return
        try:
            child.warmed_bytes = self.source.bytes_in_use(child.pid)
        except (psutil.Error, OSError) as error:  # It has died, or no descriptor is free.
            child.retire()
            self._fail(f"a new process could not be measured, because {explain_refusal(error)}")
            return
        super()._admit(child, frame)
        # Only a second process shows an import or a warm-up that works just once.
        if len(self._spares) >= self._spares_wanted:
            self._end_first_start(None)

    def _end_first_start(self, failure: Exception | None) -> None:
        if not self._first_start.is_set():
            self._first_failure = failure
            self._first_start.set()

    def _warn_of_changed_code(self, paths: list[str]) -> str:
        others = f" and {len(paths) - 1} other file(s)" if paths[1:] else ""
        text = clean(
            f"The code on disk has changed since the worker started: {paths[0]}{others}. Spawned "
            "jobs now run the new code, while the worker keeps the old. Restart the worker."
        )
        if text != self._last_warning:
            self._last_warning = text
            self._logger.warning("%s", text)
        return text
