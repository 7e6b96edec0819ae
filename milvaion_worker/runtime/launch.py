"""From `Worker.run()` to a running supervisor.

The order matters: whatever is imported or started before the template forks is in every job.
"""

import gc
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING

from milvaion_worker.jobs.app import App
from milvaion_worker.runtime.stderr_log import configure_unless_done

if TYPE_CHECKING:
    from milvaion_worker.execution.template import Template
    from milvaion_worker.runtime.assembly import MakeTransport


class _StoppedWhileWarming(BaseException):
    pass


def launch(warm_app: Callable[[], App], make_transport: "MakeTransport | None" = None) -> None:
    def interrupt(_name: str) -> None:
        raise _StoppedWhileWarming

    early_signals: list[str] = []
    with stop_signals(early_signals.append):
        app = None
        with suppress(_StoppedWhileWarming), stop_signals(interrupt):
            app = warm_app()
        if app is None:
            return
        configure_unless_done(app.options.logger)
        _warn_of_threads(app)
        # A collection would touch, and so copy, every page that is shared with the template.
        gc.freeze()
        with forked_template(app) as template:
            _supervise(app, template, make_transport, early_signals)


@contextmanager
def forked_template(app: App) -> Iterator["Template | None"]:
    if app.options.isolation != "fork":
        yield None
        return
    from milvaion_worker.execution.template import Template

    template = Template.start(app)
    try:
        yield template
    finally:
        template.close()


def _supervise(
    app: App,
    template: "Template | None",
    make_transport: "MakeTransport | None",
    early_signals: list[str],
) -> None:
    import asyncio

    from milvaion_worker.runtime.assembly import assemble, configured_transport

    async def main() -> None:
        loop = asyncio.get_running_loop()
        with (
            assemble(app, template, make_transport or configured_transport) as supervisor,
            stop_signals(lambda name: loop.call_soon_threadsafe(supervisor.on_signal, name)),
        ):
            for name in early_signals:
                supervisor.on_signal(name)
            await supervisor.run()

    asyncio.run(main())


@contextmanager
def stop_signals(handle: Callable[[str], object]) -> Iterator[None]:
    with ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGINT):
                before = signal.signal(number, lambda n, _: handle(signal.Signals(n).name))
                restore.callback(signal.signal, number, before or signal.SIG_DFL)
        yield


def _warn_of_threads(app: App) -> None:
    others = [t.name for t in threading.enumerate() if t is not threading.current_thread()]
    if others and app.options.isolation == "fork":
        app.options.logger.warning(
            "These threads are running at run(), and will not exist in jobs: %s. A lock that one "
            "holds now stays locked there. Start them in the job or in a dependency instead.",
            ", ".join(others),
        )
