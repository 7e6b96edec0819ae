"""Sets up the isolations that an app's jobs use, and imports only those.

Each has two steps. The first starts its template, before the worker has a thread or an event loop.
The second makes its executor, on that loop.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import TYPE_CHECKING

from milvaion_worker.errors import ConfigurationError
from milvaion_worker.execution.fork_safety.hazards import refuse_fatal_hazards
from milvaion_worker.execution.log_relay import LogRelay, Route
from milvaion_worker.jobs.registration.app import App
from milvaion_worker.jobs.running.this_process import this_process

if TYPE_CHECKING:
    from milvaion_worker.execution.interface import Executor
    from milvaion_worker.execution.posix.template import Template
    from milvaion_worker.execution.process_pool import OpenSource

MakeExecutor = Callable[[App], "Executor"]


@contextmanager
def prepared_executor(app: App) -> Iterator[MakeExecutor]:
    """No job process is left when the block has ended."""
    if this_process.is_importing_app:
        raise ConfigurationError(
            "The app starts its worker when it is imported. "
            'Put that call under `if __name__ == "__main__":`.'
        )
    refuse_fatal_hazards(app)
    makers: dict[str, MakeExecutor] = {}
    with ExitStack() as exits:
        if "thread" in app.isolations:
            makers["thread"] = _make_threads
        if app.isolations != {"thread"}:
            relay = exits.enter_context(closing(LogRelay(spawns="spawn" in app.isolations)))
            # In this order, or forked jobs would inherit the socket to the other template.
            for isolation, prepare in (("fork", _prepare_fork), ("spawn", _prepare_spawn)):
                if isolation in app.isolations:
                    makers[isolation] = prepare(app, relay.route, exits)
            relay.serve()
        yield partial(_make_mixed, makers) if len(makers) > 1 else makers.popitem()[1]


def _make_threads(app: App) -> "Executor":
    from milvaion_worker.execution.threads import ThreadExecutor

    return ThreadExecutor(app)


def _make_mixed(makers: dict[str, MakeExecutor], app: App) -> "Executor":
    from milvaion_worker.execution.mixed import MixedExecutor

    return MixedExecutor({isolation: make(app) for isolation, make in makers.items()})


def _prepare_fork(app: App, log_route: Route, exits: ExitStack) -> MakeExecutor:
    from milvaion_worker.execution.posix import fork_template

    template = exits.enter_context(closing(fork_template.start(app, log_route)))

    def make(app: App) -> "Executor":
        from milvaion_worker.execution.posix.fork_pool import ForkPool
        from milvaion_worker.execution.processes import ProcessExecutor

        return ProcessExecutor(ForkPool(app, _source_on(template)))

    return make


def _prepare_spawn(app: App, log_route: Route, exits: ExitStack) -> MakeExecutor:
    from milvaion_worker.execution.processes import ProcessExecutor
    from milvaion_worker.execution.spawn.blueprint import blueprint_of
    from milvaion_worker.execution.spawn.code_stamps import KnownCode
    from milvaion_worker.execution.spawn.pool import SpawnPool

    blueprint = blueprint_of(app, log_route)
    if sys.platform == "win32":
        from milvaion_worker.execution.windows.spawner import Spawner

        open_source: OpenSource = Spawner
    else:
        from milvaion_worker.execution.posix import spawn_template

        open_source = _source_on(exits.enter_context(closing(spawn_template.start())))
    known_code = KnownCode(app.origin.stamps)
    return lambda app: ProcessExecutor(SpawnPool(app, open_source, blueprint, known_code))


def _source_on(template: "Template") -> "OpenSource":
    from milvaion_worker.execution.posix.template_client import TemplateClient

    return partial(TemplateClient, template)
