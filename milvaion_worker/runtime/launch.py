"""From `Worker.run()` to a running supervisor.

The order matters: whatever is imported or started before the template forks is in every job.
"""

import gc
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from typing import TYPE_CHECKING

from milvaion_worker.execution.fork_safety.hazards import warn_of_hazards
from milvaion_worker.execution.isolations import MakeExecutor, prepared_executor
from milvaion_worker.execution.orphans import OrphanReaper
from milvaion_worker.execution.resources import find_descriptor_shortage
from milvaion_worker.jobs.registration.app import App
from milvaion_worker.jobs.registration.limits import require_redis
from milvaion_worker.options.logger import reenabled
from milvaion_worker.runtime.lifecycle.blocked_output import unblock_output
from milvaion_worker.runtime.telemetry.stderr_log import configure_unless_done

if TYPE_CHECKING:
    from milvaion_worker.runtime.assembly import MakeTransport


_STOP_SIGNALS = ("SIGTERM", "SIGINT", "SIGBREAK")
"""Only Windows has the last. It is what Ctrl+Break and service managers send there."""

_OBJECTS_PER_COLLECTION = 20_000

_WHY_SPAWN = {
    "win32": "On Windows, jobs run in threads, so a stuck job cannot be killed and a crash ends "
    "the worker.",
    "darwin": "On macOS, the system's own libraries can crash or hang in a forked process.",
}


class _StoppedWhileStarting(BaseException):
    pass


def launch(warm_app: Callable[[], App], make_transport: "MakeTransport | None" = None) -> None:
    early_signals: list[str] = []
    worker_pid = os.getpid()

    def interrupt(name: str) -> None:
        # Recorded too, since the exception is swallowed if it is raised in an at-fork hook.
        early_signals.append(name)
        if os.getpid() == worker_pid:
            raise _StoppedWhileStarting

    with stop_signals(early_signals.append), ExitStack() as exits:
        with suppress(_StoppedWhileStarting), stop_signals(interrupt):
            reaper = OrphanReaper()
            app = warm_app()
            require_redis(app.limits, app.options)
            configure_unless_done(app.options.logger)
            exits.callback(unblock_output, reenabled(app.options.logger))
            app = _fit_to_descriptor_limit(app)
            warn_of_hazards(app)
            _recommend_spawn(app)
            # A collection would touch, and so copy, every page that is shared with the template.
            gc.freeze()
            _prepare_heap_for_forks(app)
            make_executor = exits.enter_context(prepared_executor(app))
        if not early_signals:
            _supervise(app, make_executor, make_transport, reaper, early_signals)


def _supervise(
    app: App,
    make_executor: MakeExecutor,
    make_transport: "MakeTransport | None",
    reaper: OrphanReaper,
    early_signals: list[str],
) -> None:
    import asyncio

    from milvaion_worker.runtime.assembly import assemble, configured_transport
    from milvaion_worker.runtime.lifecycle.event_loop import run_on_new_loop

    async def main() -> None:
        loop = asyncio.get_running_loop()
        reaper.start(loop)
        with (
            assemble(app, make_executor, make_transport or configured_transport) as supervisor,
            stop_signals(lambda name: loop.call_soon_threadsafe(supervisor.on_signal, name)),
        ):
            for name in early_signals:
                supervisor.on_signal(name)
            await supervisor.run()

    with nullcontext() if "thread" in app.isolations else _rare_collections():
        run_on_new_loop(main())


@contextmanager
def _rare_collections() -> Iterator[None]:
    """Attempts make no cycles, and a batch of them would set off a collection that frees none.

    Lost connections do make cycles, so the older generations take their turns as soon as they may.
    """
    before = gc.get_threshold()
    gc.set_threshold(before[0] and max(before[0], _OBJECTS_PER_COLLECTION), 0, 0)
    try:
        yield
    finally:
        gc.set_threshold(*before)


@contextmanager
def stop_signals(handle: Callable[[str], object]) -> Iterator[None]:
    with ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            for number in filter(None, map(signal.Signals.__members__.get, _STOP_SIGNALS)):
                before = signal.signal(number, lambda n, _: handle(signal.Signals(n).name))
                restore.callback(signal.signal, number, before or signal.SIG_DFL)
        yield


def _fit_to_descriptor_limit(app: App) -> App:
    if not (shortage := find_descriptor_shortage(app)):
        return app
    app.options.logger.warning("%s Until then, the worker uses only those that fit.", shortage.text)
    return app.with_options(max_parallel_jobs=shortage.slots)


def _prepare_heap_for_forks(app: App) -> None:
    """A worker that keeps its processes forks too seldom to win the time back."""
    if any(job.isolation == "fork" and job.jobs_per_process for job in app.jobs.values()):
        from milvaion_worker.execution.posix.huge_pages import collapse_heap

        collapse_heap()


def _recommend_spawn(app: App) -> None:
    usual = "thread" if sys.platform == "win32" else "fork"
    if sys.platform in _WHY_SPAWN and usual in app.isolations:
        app.options.logger.warning(
            "%s We recommend isolation='spawn' (MILVAION_ISOLATION=spawn).",
            _WHY_SPAWN[sys.platform],
        )
