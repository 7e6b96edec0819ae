"""What the app has set up that will go wrong in its jobs.

Each finder says what it saw, what will happen and the remedy. It looks only at libraries that the
app has imported, and imports none.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from milvaion_worker.errors import ConfigurationError
from milvaion_worker.execution.fork_safety import lost_threads, monkey_patching, prometheus
from milvaion_worker.jobs.registration.app import App

_Finders = dict[str, Callable[[App], str | None]]

_FATAL: _Finders = {"gevent": monkey_patching.find_fatal_patches}
_OF_ANY_PROCESS: _Finders = {"metrics": prometheus.find_lost_metrics}
_OF_FORKING: _Finders = {
    "clients": lost_threads.find_kafka_clients,
    "polars": lost_threads.find_polars_pool,
    "OpenMP": lost_threads.find_openmp_pools,
    "CUDA": lost_threads.find_cuda_context,
    "loguru": lost_threads.find_loguru_queue,
    "threads": lost_threads.find_other_threads,
}


class Hazard(NamedTuple):
    subject: str
    text: str


def find_fatal_hazards(app: App) -> Iterator[Hazard]:
    """Those with which no job could run."""
    return _find(app, _FATAL)


def find_hazards(app: App) -> Iterator[Hazard]:
    """Call this after the warm-ups, and before the worker starts any thread."""
    if "fork" in app.isolations:
        yield from _find(app, _OF_FORKING)
    if app.isolations - {"thread"}:
        yield from _find(app, _OF_ANY_PROCESS)


def refuse_fatal_hazards(app: App) -> None:
    """Called before any job process starts, also in tests."""
    if fatal := next(find_fatal_hazards(app), None):
        raise ConfigurationError(fatal.text)


def warn_of_hazards(app: App) -> None:
    for hazard in find_hazards(app):
        app.options.logger.warning("%s", hazard.text)


def _find(app: App, finders: _Finders) -> Iterator[Hazard]:
    for subject, find in finders.items():
        try:
            if text := find(app):
                yield Hazard(subject, text)
        except Exception as error:
            # Finders read the internals of libraries, whose next release must not stop a worker.
            app.options.logger.debug("The search for %s hazards failed: %r", subject, error)
