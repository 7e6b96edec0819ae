"""From `Worker.run()` to a running supervisor.

The order matters: whatever is imported or started before the template forks is in every job.
"""

import gc
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import TYPE_CHECKING

from milvaion_worker.execution.fork_safety.hazards import refuse_fatal_hazards, warn_of_hazards
from milvaion_worker.execution.orphans import OrphanReaper
from milvaion_worker.execution.resources import find_descriptor_shortage
from milvaion_worker.jobs.registration.app import App
from milvaion_worker.options.logger import reenabled
from milvaion_worker.runtime.lifecycle.blocked_output import unblock_output
from milvaion_worker.runtime.telemetry.stderr_log import configure_unless_done

if TYPE_CHECKING:
    from milvaion_worker.execution.posix.template import Template
    from milvaion_worker.runtime.assembly import MakeTransport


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
            configure_unless_done(app.options.logger)
            exits.callback(unblock_output, reenabled(app.options.logger))
            app = _fit_to_descriptor_limit(app)
            warn_of_hazards(app)
            # A collection would touch, and so copy, every page that is shared with the template.
            gc.freeze()
            template = exits.enter_context(forked_template(app))
        if not early_signals:
            _supervise(app, template, make_transport, reaper, early_signals)


@contextmanager
def forked_template(app: App) -> Iterator["Template | None"]:
    refuse_fatal_hazards(app)
    if app.options.isolation != "fork":
        yield None
        return
    from milvaion_worker.execution.log_relay import LogRelay
    from milvaion_worker.execution.posix import fork_template

    with closing(LogRelay()) as relay, closing(fork_template.start(app, relay.route)) as template:
        relay.serve()
        yield template


def _supervise(
    app: App,
    template: "Template | None",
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
            assemble(app, template, make_transport or configured_transport) as supervisor,
            stop_signals(lambda name: loop.call_soon_threadsafe(supervisor.on_signal, name)),
        ):
            for name in early_signals:
                supervisor.on_signal(name)
            await supervisor.run()

    run_on_new_loop(main())


@contextmanager
def stop_signals(handle: Callable[[str], object]) -> Iterator[None]:
    with ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGINT):
                before = signal.signal(number, lambda n, _: handle(signal.Signals(n).name))
                restore.callback(signal.signal, number, before or signal.SIG_DFL)
        yield


def _fit_to_descriptor_limit(app: App) -> App:
    if not (shortage := find_descriptor_shortage(app)):
        return app
    app.options.logger.warning("%s Until then, the worker uses only those that fit.", shortage.text)
    return app.with_options(max_parallel_jobs=shortage.slots)
